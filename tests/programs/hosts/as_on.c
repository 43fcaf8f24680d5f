// Runs a command under a seccomp filter that answers system calls as another host does.
// Usage: as_on linux-4.18|docker COMMAND...
#include "../include/work.h"

#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sched.h>
#include <stddef.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

// A call fails with `error` if the low half of one argument passes a test.
struct rule {
    int call, error, argument, test;
    unsigned value;
};

#define ALWAYS(call, error) {SYS_##call, error, 0, BPF_JGE, 0}
#define WITH(call, argument, value, error) {SYS_##call, error, argument, BPF_JEQ, value}
#define WITH_ANY_OF(call, argument, bits, error) {SYS_##call, error, argument, BPF_JSET, bits}

// What was later added to calls that it has. Every call after rseq is missing altogether.
static const struct rule LINUX_4_18[] = {
    WITH(ptrace, 0, 0x420e, EIO),           // PTRACE_GET_SYSCALL_INFO
    WITH(ptrace, 0, 0x420f, EIO),           // PTRACE_GET_RSEQ_CONFIGURATION
    WITH(ptrace, 0, 0x4211, EIO),           // PTRACE_GET_SYSCALL_USER_DISPATCH_CONFIG
    WITH_ANY_OF(unshare, 0, 0x80, EINVAL),  // CLONE_NEWTIME
    WITH_ANY_OF(userfaultfd, 0, 1, EINVAL), // UFFD_USER_MODE_ONLY
    WITH_ANY_OF(mremap, 3, 4, EINVAL),      // MREMAP_DONTUNMAP
    WITH_ANY_OF(memfd_create, 1, 0x18, EINVAL), // MFD_NOEXEC_SEAL, MFD_EXEC
    WITH(ioctl, 1, 0xc0606610, ENOTTY),     // PAGEMAP_SCAN
    WITH(ioctl, 1, 0xc0686611, ENOTTY),     // PROCMAP_QUERY
    WITH(getsockopt, 2, 77, ENOPROTOOPT),   // SO_PEERPIDFD
    WITH(waitid, 0, 3, EINVAL),             // P_PIDFD
    WITH(prctl, 2, 40, EINVAL),             // CAP_CHECKPOINT_RESTORE, as an ambient capability
    WITH(prctl, 0, 77, EINVAL),             // PR_TIMER_CREATE_RESTORE_IDS
    {SYS_madvise, EINVAL, 2, BPF_JGE, 20},  // MADV_COLD, and all after it
    ALWAYS(bpf, EINVAL),                    // Its verifier knows neither loops nor global data.
};

// What Docker's default profile denies to a container with the default capabilities, of all that a profiler might call.
static const struct rule DOCKER[] = {
    ALWAYS(perf_event_open, EPERM), ALWAYS(bpf, EPERM),           ALWAYS(userfaultfd, EPERM),
    ALWAYS(kcmp, EPERM),            ALWAYS(pidfd_getfd, EPERM),   ALWAYS(process_madvise, EPERM),
    ALWAYS(unshare, EPERM),         ALWAYS(setns, EPERM),         ALWAYS(mount, EPERM),
    ALWAYS(umount2, EPERM),         ALWAYS(open_tree, EPERM),     ALWAYS(move_mount, EPERM),
    ALWAYS(fsopen, EPERM),          ALWAYS(mount_setattr, EPERM), ALWAYS(open_by_handle_at, EPERM),
    ALWAYS(get_mempolicy, EPERM),   ALWAYS(set_mempolicy, EPERM), ALWAYS(mbind, EPERM),
    ALWAYS(move_pages, EPERM),      ALWAYS(io_uring_setup, EPERM), ALWAYS(keyctl, EPERM),
    ALWAYS(clone3, ENOSYS),
    WITH(personality, 0, 0x40000, EPERM), // ADDR_NO_RANDOMIZE
    WITH_ANY_OF(clone, 0,
                CLONE_NEWNS | CLONE_NEWCGROUP | CLONE_NEWUTS | CLONE_NEWIPC | CLONE_NEWUSER | CLONE_NEWPID | CLONE_NEWNET,
                EPERM),
};

static struct sock_filter steps[256];
static unsigned short length;

static void add(int code, unsigned operand, int skipped_if_false) {
    steps[length++] = (struct sock_filter){code, 0, skipped_if_false, operand};
}

static void add_rules(const struct rule *rules, size_t count) {
    for (const struct rule *rule = rules; rule < rules + count; rule++) {
        add(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr), 0);
        add(BPF_JMP | BPF_JEQ, rule->call, 3);
        add(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, args) + 8 * rule->argument, 0);
        add(BPF_JMP | rule->test, rule->value, 1);
        add(BPF_RET, SECCOMP_RET_ERRNO | rule->error, 0);
    }
}

int main(int argc, char **argv) {
    CHECK(argc > 2);
    if (strcmp(argv[1], "docker") == 0) {
        add_rules(DOCKER, COUNT(DOCKER));
    } else {
        CHECK(strcmp(argv[1], "linux-4.18") == 0);
        add(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr), 0);
        add(BPF_JMP | BPF_JGT, SYS_rseq, 1);
        add(BPF_RET, SECCOMP_RET_ERRNO | ENOSYS, 0);
        add_rules(LINUX_4_18, COUNT(LINUX_4_18));
    }
    add(BPF_RET, SECCOMP_RET_ALLOW, 0);
    // Probe trusts a filter that it has from a common ancestor, which orphans must keep, as in a container.
    CHECK(prctl(PR_SET_CHILD_SUBREAPER, 1) == 0);
    CHECK(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0);
    CHECK(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){length, steps}) == 0);
    CHECK(syscall(SYS_clone3, NULL, 0) < 0 && errno == ENOSYS);
    CHECK(execvp(argv[2], argv + 2) == 0);
}
