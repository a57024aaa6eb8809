/* TCP. The loopback rows and Redis have both ends in one sandbox. The other rows have one end
 * outside it: `bench --serve ROW` is the server, and the row itself the client. */

#include "bench.h"

#include <arpa/inet.h>
#include <net/if.h>
#include <netinet/tcp.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/wait.h>
#include <unistd.h>

#define BLOCK (64 << 10)
/* The sizes of a request and of its reply. */
#define REQUEST 128
#define REPLY 1024
#define MEBIBYTES 1024

const char *server_address = "127.0.0.1";
const char *server_port = "0";

static int peer;
static pid_t partner;
static unsigned char block[BLOCK];
static long blocks_sent;

static struct sockaddr_in address_of(const char *host)
{
    struct sockaddr_in address = {AF_INET, htons(atoi(server_port))};
    CHECK(inet_pton(AF_INET, host, &address.sin_addr) == 1);
    return address;
}

static int eager(int fd)
{
    CHECK(fd >= 0 && setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int)) == 0);
    return fd;
}

/* Listens on the server's port, which it chooses if that is 0. */
static int listen_on(const char *host)
{
    static char chosen[8];
    struct sockaddr_in address = address_of(host);
    int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    /* User-Mode Linux starts with loopback down. */
    struct ifreq request = {.ifr_name = "lo"};
    if (ioctl(fd, SIOCGIFFLAGS, &request) == 0 && !(request.ifr_flags & IFF_UP)) {
        request.ifr_flags |= IFF_UP;
        CHECK(ioctl(fd, SIOCSIFFLAGS, &request) == 0);
    }
    CHECK(bind(fd, (void *)&address, sizeof address) == 0 && listen(fd, 1) == 0);
    CHECK(getsockname(fd, (void *)&address, &(socklen_t){sizeof address}) == 0);
    sprintf(chosen, "%d", ntohs(address.sin_port));
    server_port = chosen;
    return fd;
}

static void connect_to_server(void)
{
    struct sockaddr_in address = address_of(server_address);
    peer = eager(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
    CHECK(connect(peer, (void *)&address, sizeof address) == 0);
}

static void start_partner(void (*serve)(int fd))
{
    int listener = listen_on(server_address);
    CHECK((partner = fork()) >= 0);
    if (partner == 0) {
        serve(eager(accept(listener, NULL, NULL)));
        _exit(0);
    }
    connect_to_server();
}

static void stop_partner(void)
{
    CHECK(close(peer) == 0);
    reap(partner, 0);
}

static void answer(int fd, size_t request, size_t reply)
{
    while (recv(fd, block, request, MSG_WAITALL) == request) {
        block[reply - 1] = ~block[0];
        CHECK(write(fd, block, reply) == reply);
    }
}

static void ask(long turns, size_t request, size_t reply)
{
    while (turns--) {
        block[0] = turns;
        CHECK(write(peer, block, request) == request && recv(peer, block, reply, MSG_WAITALL) == reply);
        CHECK(block[reply - 1] == (unsigned char)~turns);
    }
}

static void answer_bytes(int fd) { answer(fd, 1, 1); }
static void start_answering(void) { start_partner(answer_bytes); }
static void round_trip(long turns) { ask(turns, 1, 1); }

/* Each block starts with its number. The last of a batch asks for a byte back. */
static void take_blocks(int fd)
{
    for (long count = 0; recv(fd, block, BLOCK, MSG_WAITALL) == BLOCK; count++) {
        CHECK(memcmp(block, &count, sizeof count) == 0);
        if (block[BLOCK - 1])
            CHECK(write(fd, block, 1) == 1);
    }
}

static void start_taking(void) { start_partner(take_blocks); }

static void stream(long turns)
{
    for (; turns--; blocks_sent++) {
        memcpy(block, &blocks_sent, sizeof blocks_sent);
        block[BLOCK - 1] = turns == 0;
        CHECK(write(peer, block, BLOCK) == BLOCK);
    }
    CHECK(read(peer, block, 1) == 1);
}

static void start_redis(void)
{
    enter_tmpfs();
    CHECK(close(listen_on(server_address)) == 0);
    partner = START("Ready to accept", "/usr/bin/redis-server", "--bind", server_address,
                    "--port", server_port, "--save", "");
    RUN("/usr/bin/redis-cli", "-p", server_port, "set", "key:__rand_int__", "xxx");
    expect_output("OK\n");
}

static void get(long turns)
{
    RUN("/usr/bin/redis-benchmark", "-p", server_port, "-t", "get", "-c", "50", "-n", "50000", "--csv");
}

static void stop_redis(void)
{
    RUN("/usr/bin/redis-cli", "-p", server_port, "info", "stats");
    CHECK(strstr(take_output(), "keyspace_hits:50000\r"));
    CHECK(kill(partner, SIGTERM) == 0);
    reap(partner, 0);
    leave_tmpfs();
}

static void serve_requests(void)
{
    int listener = listen_on("0.0.0.0");
    pause_at(0);
    answer(eager(accept(listener, NULL, NULL)), REQUEST, REPLY);
}

static void request(long turns) { ask(turns, REQUEST, REPLY); }

static void serve_iperf(void)
{
    enter_tmpfs();
    partner = START("Server listening", "/usr/bin/iperf3", "--server", "--one-off", "--forceflush",
                    "-4", "--port", server_port);
    pause_at(0);
    reap(partner, 0);
    leave_tmpfs();
}

#define IPERF "/usr/bin/iperf3", "--client", server_address, "--port", server_port, "--bytes", TEXT(MEBIBYTES) "M"

static void iperf_send(long turns) { RUN(IPERF); }
static void iperf_receive(long turns) { RUN(IPERF, "--reverse"); }

static void check_iperf(void)
{
    const char *output = take_output();
    CHECK(strstr(output, " 1.00 GBytes ") && strstr(output, "iperf Done."));
    leave_tmpfs();
}

#define IPERF_ROW(title, client)                                                                                       \
    {.name = title, .serve = serve_iperf, .setup = enter_tmpfs, .run = client, .finish = check_iperf, .once = true}

const struct row network_rows[] = {
    {.name = "tcp-round-trip", .setup = start_answering, .run = round_trip, .finish = stop_partner},
    {.name = "tcp-stream", .setup = start_taking, .run = stream, .finish = stop_partner},
    {.name = "redis", .setup = start_redis, .run = get, .finish = stop_redis, .once = true},
    IPERF_ROW("user-send", iperf_send),
    IPERF_ROW("user-receive", iperf_receive),
    IPERF_ROW("published-send", iperf_receive),
    IPERF_ROW("published-receive", iperf_send),
    {.name = "published-request", .serve = serve_requests, .setup = connect_to_server, .run = request},
    {0},
};
