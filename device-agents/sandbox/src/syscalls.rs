//! The system calls that a confined process may make. Every other call fails with `EPERM`.

use std::collections::BTreeMap;

use libc::{c_int, c_long};
use seccompiler::{
    BackendError, BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter,
    SeccompRule,
};

#[derive(Clone, Copy)]
pub(crate) enum Policy {
    /// A worker or a compile job: it computes, and talks over the descriptors that it holds.
    Leaf,
    /// The compiler's parent, which reads no client's bytes. Its children narrow this to `Leaf`.
    Zygote,
    /// An emulator, which must be started and load its libraries.
    Emulator,
}

type Rules = BTreeMap<c_long, Vec<SeccompRule>>;

const COMPUTING: &[c_long] = &[
    libc::SYS_brk,
    libc::SYS_mmap,
    libc::SYS_mprotect,
    libc::SYS_mremap,
    libc::SYS_munmap,
    libc::SYS_read,
    libc::SYS_write,
    libc::SYS_writev,
    libc::SYS_recvfrom,
    libc::SYS_recvmsg,
    libc::SYS_ppoll,
    libc::SYS_close,
    libc::SYS_futex,
    libc::SYS_gettid,
    libc::SYS_getpid,
    libc::SYS_rseq,
    libc::SYS_set_robust_list,
    libc::SYS_sched_yield,
    libc::SYS_sched_getaffinity,
    libc::SYS_clock_gettime,
    libc::SYS_clock_getres,
    libc::SYS_clock_nanosleep,
    libc::SYS_nanosleep,
    libc::SYS_getrandom,
    libc::SYS_getrusage,
    libc::SYS_rt_sigaction,
    libc::SYS_rt_sigprocmask,
    libc::SYS_rt_sigreturn,
    libc::SYS_sigaltstack,
    libc::SYS_restart_syscall,
    libc::SYS_exit,
    libc::SYS_exit_group,
    // The C library turns `ENOSYS` from this one into a `clone`, whose flags a filter can see.
    libc::SYS_clone3,
];

const PARENTING: &[c_long] = &[
    libc::SYS_clone,
    libc::SYS_dup3,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_dup2,
    libc::SYS_getppid,
    libc::SYS_kill,
    libc::SYS_pipe2,
    libc::SYS_prctl,
    libc::SYS_prlimit64,
    libc::SYS_seccomp,
    libc::SYS_tgkill,
    libc::SYS_wait4,
];

const LOADING: &[c_long] = &[
    #[cfg(target_arch = "x86_64")]
    libc::SYS_arch_prctl,
    libc::SYS_execve,
    libc::SYS_fstat,
    libc::SYS_lseek,
    libc::SYS_newfstatat,
    libc::SYS_pread64,
    libc::SYS_set_tid_address,
    libc::SYS_uname,
];

pub(crate) fn restrict(policy: Policy) -> Result<(), seccompiler::Error> {
    let hide_clone3 = Rules::from([(libc::SYS_clone3, Vec::new())]);
    apply(hide_clone3, errno(libc::ENOSYS), SeccompAction::Allow)?;
    apply(rules(policy)?, SeccompAction::Allow, errno(libc::EPERM))
}

fn rules(policy: Policy) -> Result<Rules, BackendError> {
    let always = |calls: &'static [c_long]| calls.iter().map(|&call| (call, Vec::new()));
    let mut rules: Rules = always(COMPUTING).collect();
    let thread = u64::from(libc::CLONE_THREAD.cast_unsigned());
    let advice = [libc::MADV_DONTNEED, libc::MADV_FREE, libc::MADV_HUGEPAGE, libc::MADV_NOHUGEPAGE];
    let advice = advice.into_iter().chain([libc::MADV_POPULATE_WRITE, MADV_COLLAPSE, MADV_GUARD_INSTALL]);
    rules.extend([
        (libc::SYS_clone, vec![argument(0, SeccompCmpOp::MaskedEq(thread), thread)?]),
        (libc::SYS_madvise, one_of(2, advice)?),
        (libc::SYS_prctl, one_of(0, [libc::PR_SET_NAME])?),
        (libc::SYS_fcntl, one_of(1, [libc::F_GETFD])?),
        // Its own limits, which it can only lower.
        (libc::SYS_prlimit64, one_of(0, [0])?),
        // `abort` signals the process itself.
        (libc::SYS_tgkill, one_of(0, [std::process::id().cast_signed()])?),
        // With no address, so only to a socket's peer.
        (libc::SYS_sendto, one_of(5, [0])?),
    ]);
    let writing = u64::from((libc::O_ACCMODE | libc::O_CREAT | libc::O_TRUNC).cast_unsigned());
    match policy {
        Policy::Leaf => {}
        Policy::Zygote => rules.extend(always(PARENTING)),
        Policy::Emulator => rules.extend(
            always(LOADING).chain([(libc::SYS_openat, vec![argument(2, SeccompCmpOp::MaskedEq(writing), 0)?])]),
        ),
    }
    Ok(rules)
}

/// Linux 6.1 and 6.13 have these; the `libc` crate does not for every target.
const MADV_COLLAPSE: c_int = 25;
const MADV_GUARD_INSTALL: c_int = 102;

fn one_of(index: u8, values: impl IntoIterator<Item = c_int>) -> Result<Vec<SeccompRule>, BackendError> {
    let equal = |value: c_int| argument(index, SeccompCmpOp::Eq, value.cast_unsigned().into());
    values.into_iter().map(equal).collect()
}

fn argument(index: u8, test: SeccompCmpOp, value: u64) -> Result<SeccompRule, BackendError> {
    SeccompRule::new(vec![SeccompCondition::new(index, SeccompCmpArgLen::Dword, test, value)?])
}

fn errno(code: c_int) -> SeccompAction {
    SeccompAction::Errno(code.cast_unsigned())
}

fn apply(rules: Rules, listed: SeccompAction, others: SeccompAction) -> Result<(), seccompiler::Error> {
    let filter = SeccompFilter::new(rules, others, listed, std::env::consts::ARCH.try_into()?)?;
    seccompiler::apply_filter(&BpfProgram::try_from(filter)?)
}
