// What programs can learn about interfaces.

#include "inet.h"

#include <ifaddrs.h>
#include <net/if_arp.h>

// Netlink's numbers, which musl's headers lack.
enum { NETLINK_ERROR = 2, NEW_LINK = 16, GET_LINK = 18, REQUEST = 1 };

struct message {
    uint32_t len;
    uint16_t type, flags;
    uint32_t sequence, port;
    int body[1024];
};

TEST(getifaddrs_lists_loopback) {
    OK(close(udp(AF_INET)));
    struct ifaddrs *all;
    OK(getifaddrs(&all));
    int seen = 0;
    for (struct ifaddrs *entry = all; entry; entry = entry->ifa_next) {
        int family = entry->ifa_addr ? entry->ifa_addr->sa_family : 0;
        if (family != AF_INET && family != AF_INET6)
            continue;
        seen++;
        CHECK_STR(entry->ifa_name, "lo");
        CHECK_EQ(entry->ifa_flags & 0xffff, IFF_UP | IFF_LOOPBACK | IFF_RUNNING);
        CHECK_STR(text_of((void *)entry->ifa_addr), family == AF_INET ? "127.0.0.1" : "::1");
        if (family == AF_INET)
            CHECK_STR(text_of((void *)entry->ifa_netmask), "255.0.0.0");
    }
    CHECK_EQ(seen, 2);
    CHECK_EQ(if_nametoindex("lo"), 1);
    CHECK_EQ(if_nametoindex("eth0"), 0);
    CHECK_STR(if_indextoname(1, (char[IF_NAMESIZE]){}), "lo");
}

TEST(ioctls_describe_loopback) {
    int fd = udp(AF_INET);
    struct ifreq request = {.ifr_name = "lo"}, all[4];
    CHECK(ioctl(fd, SIOCGIFMTU, &request) == 0 && request.ifr_mtu == 65536);
    CHECK(ioctl(fd, SIOCGIFHWADDR, &request) == 0 && request.ifr_hwaddr.sa_family == ARPHRD_LOOPBACK);
    OK(ioctl(fd, SIOCGIFNETMASK, &request));
    CHECK_STR(text_of((void *)&request.ifr_addr), "255.0.0.0");
    FAILS(ioctl(fd, SIOCGIFFLAGS, &(struct ifreq){.ifr_name = "none"}), ENODEV);
    FAILS(ioctl(fd, SIOCGIFFLAGS, BAD_ADDRESS), EFAULT);
    struct ifconf list = {};
    CHECK(ioctl(fd, SIOCGIFCONF, &list) == 0 && list.ifc_len == sizeof request);
    list = (struct ifconf){.ifc_len = sizeof all, .ifc_req = all};
    CHECK(ioctl(fd, SIOCGIFCONF, &list) == 0 && list.ifc_len == sizeof request);
    CHECK_STR(text_of((void *)&all[0].ifr_addr), "127.0.0.1");
}

static struct message *ask(int fd, int type, int index) {
    static struct message message;
    message = (struct message){32, type, REQUEST, 77, .body[1] = index};
    CHECK_EQ(write(fd, &message, 32), 32);
    OK(read(fd, &message, sizeof message));
    CHECK(message.sequence == 77 && message.port == ((uint32_t *)name_of(fd, own_name))[1]);
    return &message;
}

TEST(netlink_answers_each_request_to_its_socket) {
    int fd = inet_socket(AF_NETLINK, SOCK_RAW, 0), other = inet_socket(AF_NETLINK, SOCK_DGRAM, 0);
    struct message *reply = ask(fd, GET_LINK, 1);
    CHECK(reply->type == NEW_LINK && reply->body[1] == 1 && reply->port == (uint32_t)getpid());
    reply = ask(other, GET_LINK, 99);
    CHECK(reply->type == NETLINK_ERROR && reply->body[0] == -ENODEV && reply->port != (uint32_t)getpid());
    CHECK_EQ(events(fd), POLLOUT);
}

CELL_TEST(nothing_can_be_changed, "") {
    FAILS(ioctl(udp(AF_INET), SIOCSIFFLAGS, &(struct ifreq){.ifr_name = "lo"}), EPERM);
    CHECK_EQ(ask(inet_socket(AF_NETLINK, SOCK_RAW, 0), NEW_LINK, 1)->body[0], -EPERM);
    FAILS(socket(AF_NETLINK, SOCK_RAW, 9), EPROTONOSUPPORT);
}

TEST(proc_lists_sockets_with_their_inodes) {
    int fd = tcp(AF_INET), fd6 = udp(AF_INET6);
    OK(bind(fd, IP("127.0.0.1", 0x1234)));
    OK(listen(fd, 1));
    OK(bind(fd6, IP("::1", 53)));
    const char *line = strstr(read_file("/proc/net/tcp"), " 0100007F:1234 00000000:0000 0A ");
    unsigned long inode;
    CHECK(line && sscanf(line, "%*s %*s %*s %*s %*s %*s %*s %*s %lu", &inode) == 1);
    CHECK_EQ(inode, FSTAT(fd).st_ino);
    CHECK(strstr(read_file("/proc/net/udp6"), " 00000000000000000000000001000000:0035 "));
    CHECK(strstr(read_file("/proc/net/if_inet6"), "00000000000000000000000000000001 01 80 10 80       lo"));
    CHECK(strstr(read_file("/proc/net/dev"), "    lo:"));
}
