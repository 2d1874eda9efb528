//! The system calls that a confined process may make. Every other call fails with `EPERM`.

use std::collections::BTreeMap;

use libc::{c_int, c_long};
use seccompiler::{
    BackendError, BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter,
    SeccompRule,
};
use syscalls::Sysno;

#[derive(Clone, Copy)]
pub(crate) enum Policy<'a> {
    /// A worker or a compile job: it computes, and talks over the descriptors that it holds.
    Computation,
    /// The compiler's parent, which reads no client's bytes. Its children narrow this to `Computation`.
    Zygote,
    /// An emulator, which must be started and load its libraries.
    Emulator,
    /// A vendor's driver, which uses files and devices and may run a linker. The operator may allow it more calls.
    Driver(&'a [Sysno]),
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

/// None of these reaches a network or another process, or changes the owner, mode or times of a file, which Landlock
/// would not stop. None leaves the process group, by which the daemon kills a driver's children.
const DRIVING: &[c_long] = &[
    libc::SYS_openat,
    libc::SYS_readlinkat,
    libc::SYS_faccessat,
    libc::SYS_faccessat2,
    libc::SYS_statx,
    libc::SYS_statfs,
    libc::SYS_fstatfs,
    libc::SYS_getdents64,
    libc::SYS_getcwd,
    libc::SYS_chdir,
    libc::SYS_fchdir,
    libc::SYS_mkdirat,
    libc::SYS_unlinkat,
    libc::SYS_renameat,
    libc::SYS_renameat2,
    libc::SYS_linkat,
    libc::SYS_symlinkat,
    libc::SYS_ftruncate,
    libc::SYS_fallocate,
    libc::SYS_fsync,
    libc::SYS_fdatasync,
    libc::SYS_flock,
    libc::SYS_umask,
    libc::SYS_readv,
    libc::SYS_pwrite64,
    libc::SYS_dup,
    libc::SYS_dup3,
    libc::SYS_pipe2,
    libc::SYS_eventfd2,
    libc::SYS_memfd_create,
    libc::SYS_epoll_create1,
    libc::SYS_epoll_ctl,
    libc::SYS_epoll_pwait,
    libc::SYS_pselect6,
    libc::SYS_timerfd_create,
    libc::SYS_timerfd_settime,
    libc::SYS_bind,
    libc::SYS_listen,
    libc::SYS_setsockopt,
    libc::SYS_getsockname,
    libc::SYS_madvise,
    libc::SYS_mincore,
    libc::SYS_mlock,
    libc::SYS_munlock,
    libc::SYS_msync,
    libc::SYS_mbind,
    libc::SYS_get_mempolicy,
    libc::SYS_set_mempolicy,
    libc::SYS_membarrier,
    libc::SYS_getuid,
    libc::SYS_geteuid,
    libc::SYS_getgid,
    libc::SYS_getegid,
    libc::SYS_getppid,
    libc::SYS_getcpu,
    libc::SYS_getpriority,
    libc::SYS_gettimeofday,
    libc::SYS_times,
    libc::SYS_sysinfo,
    libc::SYS_sched_getparam,
    libc::SYS_sched_getscheduler,
    libc::SYS_sched_get_priority_max,
    libc::SYS_sched_get_priority_min,
    libc::SYS_wait4,
    libc::SYS_waitid,
    libc::SYS_seccomp,
];

/// The older forms of those calls.
#[cfg(target_arch = "x86_64")]
const DRIVING_ON_X86: &[c_long] = &[
    libc::SYS_open,
    libc::SYS_stat,
    libc::SYS_lstat,
    libc::SYS_access,
    libc::SYS_readlink,
    libc::SYS_mkdir,
    libc::SYS_rmdir,
    libc::SYS_unlink,
    libc::SYS_rename,
    libc::SYS_dup2,
    libc::SYS_pipe,
    libc::SYS_poll,
    libc::SYS_select,
    libc::SYS_epoll_wait,
    libc::SYS_time,
    libc::SYS_vfork,
];
#[cfg(not(target_arch = "x86_64"))]
const DRIVING_ON_X86: &[c_long] = &[];

/// See [`ignored_calls`].
const SCHEDULING: &[c_long] =
    &[libc::SYS_sched_setaffinity, libc::SYS_sched_setparam, libc::SYS_sched_setscheduler, libc::SYS_setpriority];

/// From now on, no thread of the process can start another process or program.
pub(crate) fn forbid_programs() -> Result<(), seccompiler::Error> {
    let thread = u64::from(libc::CLONE_THREAD.cast_unsigned());
    let rules = Rules::from([
        (libc::SYS_clone, vec![argument(0, SeccompCmpOp::MaskedEq(thread), 0)?]),
        (libc::SYS_execve, Vec::new()),
        #[cfg(target_arch = "x86_64")]
        (libc::SYS_vfork, Vec::new()),
    ]);
    seccompiler::apply_filter_all_threads(&compile(rules, errno(libc::EPERM), SeccompAction::Allow)?)
}

pub(crate) fn restrict(policy: Policy<'_>) -> Result<(), seccompiler::Error> {
    let hide_clone3 = Rules::from([(libc::SYS_clone3, Vec::new())]);
    apply(hide_clone3, errno(libc::ENOSYS), SeccompAction::Allow)?;
    if let Policy::Driver(more) = policy {
        apply(ignored_calls(more)?, errno(0), SeccompAction::Allow)?;
    }
    apply(rules(policy)?, SeccompAction::Allow, errno(libc::EPERM))
}

fn rules(policy: Policy<'_>) -> Result<Rules, BackendError> {
    let always = |calls: &'static [c_long]| calls.iter().map(|&call| (call, Vec::new()));
    let mut rules: Rules = always(COMPUTING).collect();
    let thread = u64::from(libc::CLONE_THREAD.cast_unsigned());
    let advice = [libc::MADV_DONTNEED, libc::MADV_FREE, libc::MADV_HUGEPAGE, libc::MADV_NOHUGEPAGE];
    let advice =
        advice.into_iter().chain([libc::MADV_POPULATE_WRITE, MADV_COLLAPSE, MADV_GUARD_INSTALL, MADV_GUARD_REMOVE]);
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
        Policy::Computation => {}
        Policy::Zygote => rules.extend(always(PARENTING)),
        Policy::Emulator => rules.extend(
            always(LOADING).chain([(libc::SYS_openat, vec![argument(2, SeccompCmpOp::MaskedEq(writing), 0)?])]),
        ),
        Policy::Driver(more) => {
            rules.extend([LOADING, DRIVING, DRIVING_ON_X86, SCHEDULING].into_iter().flat_map(always));
            rules.extend(driver_rules()?.into_iter().chain(more.iter().map(|call| (call.id().into(), Vec::new()))));
        }
    }
    Ok(rules)
}

/// Drivers make these calls for their own threads, by id, and ROCm cannot start a thread if they fail. A filter cannot
/// tell those ids from another process's. So the calls succeed and do nothing, except when a thread sets its own affinity.
fn ignored_calls(allowed: &[Sysno]) -> Result<Rules, BackendError> {
    let mut rules: Rules = SCHEDULING.iter().map(|&call| (call, Vec::new())).collect();
    rules.insert(libc::SYS_sched_setaffinity, vec![argument(0, SeccompCmpOp::Ne, 0)?]);
    rules.retain(|&call, _| allowed.iter().all(|it| c_long::from(it.id()) != call));
    Ok(rules)
}

fn driver_rules() -> Result<Rules, BackendError> {
    let namespaces = libc::CLONE_NEWUSER | libc::CLONE_NEWNS | libc::CLONE_NEWNET | libc::CLONE_NEWPID;
    // NVIDIA's driver listens on such a socket. It can connect to none.
    let local_socket = SeccompRule::new(vec![
        SeccompCondition::new(0, SeccompCmpArgLen::Dword, SeccompCmpOp::Eq, libc::AF_UNIX.cast_unsigned().into())?,
        SeccompCondition::new(
            1,
            SeccompCmpArgLen::Dword,
            SeccompCmpOp::MaskedEq(0xf),
            libc::SOCK_SEQPACKET.cast_unsigned().into(),
        )?,
    ])?;
    // Not `F_SETOWN`, which would have signals sent to another process.
    let controls = [libc::F_DUPFD, libc::F_DUPFD_CLOEXEC, libc::F_GETFD, libc::F_SETFD, libc::F_GETFL, libc::F_SETFL];
    let other_request = |request| SeccompCondition::new(1, SeccompCmpArgLen::Dword, SeccompCmpOp::Ne, request);
    let own = u64::from(std::process::id());
    let is_own_process = |index| SeccompCondition::new(index, SeccompCmpArgLen::Dword, SeccompCmpOp::Eq, own);
    let locks = [libc::F_GETLK, libc::F_SETLK, libc::F_SETLKW, libc::F_ADD_SEALS];
    Ok(Rules::from([
        (libc::SYS_clone, vec![argument(0, SeccompCmpOp::MaskedEq(namespaces.cast_unsigned().into()), 0)?]),
        (libc::SYS_socket, vec![local_socket]),
        (libc::SYS_fcntl, one_of(1, controls.into_iter().chain(locks))?),
        (libc::SYS_ioctl, vec![SeccompRule::new(SET_OWNER.map(other_request).into_iter().collect::<Result<_, _>>()?)?]),
        (libc::SYS_prctl, one_of(0, [libc::PR_SET_NAME, libc::PR_GET_NAME, libc::PR_SET_NO_NEW_PRIVS])?),
        // Mesa asks whether two of its descriptors are one file.
        (libc::SYS_kcmp, vec![SeccompRule::new(vec![is_own_process(0)?, is_own_process(1)?])?]),
    ]))
}

/// `FIOSETOWN` and `SIOCSPGRP`, which do what `F_SETOWN` does.
const SET_OWNER: [u64; 2] = [0x8901, 0x8902];

/// Linux 6.1 and 6.13 have these; the `libc` crate does not for every target.
const MADV_COLLAPSE: c_int = 25;
const MADV_GUARD_INSTALL: c_int = 102;
const MADV_GUARD_REMOVE: c_int = 103;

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
    seccompiler::apply_filter(&compile(rules, listed, others)?)
}

fn compile(rules: Rules, listed: SeccompAction, others: SeccompAction) -> Result<BpfProgram, BackendError> {
    SeccompFilter::new(rules, others, listed, std::env::consts::ARCH.try_into()?)?.try_into()
}
