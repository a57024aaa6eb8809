// Faults in states that only a program which means harm would be in.
#include "memory.h"

#include <ucontext.h>

static void return_to_nowhere(int signal, siginfo_t *info, void *context) {
    ((ucontext_t *)context)->uc_mcontext.gregs[REG_RIP] = 1L << 62;
}

TEST(a_return_to_an_address_that_is_not_canonical) {
    OK(sigaction(SIGUSR1, &(struct sigaction){.sa_sigaction = return_to_nowhere, .sa_flags = SA_SIGINFO}, NULL));
    DIES(SIGSEGV, raise(SIGUSR1));
}

TEST(a_bus_error_while_interrupts_are_held_off) {
    int fd = OK(open("file", O_RDWR | O_CREAT, 0600));
    OK(ftruncate(fd, 2 * PAGE));
    char *page = map_file(2 * PAGE, RW, MAP_SHARED, fd, 0);
    poke(page, 1);
    OK(ftruncate(fd, 0));
    DIES(SIGBUS, ({ __asm__ volatile("mov %%ss, %%eax; mov %%eax, %%ss; mov (%0), %%eax" ::"r"(page) : "rax"); }));
}
