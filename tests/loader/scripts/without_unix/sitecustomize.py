"""Takes what Windows lacks away from each process that has this folder on its path, before anything is imported."""

import mmap
import os
import select
import signal
import sys
import time

# These have other code for Windows, which they choose by the platform's name.
EXEMPT = ("multiprocessing.popen_fork", "torch.multiprocessing._atfork", "torch.serialization")

for name in ["fcntl", "grp", "pty", "pwd", "resource", "syslog", "termios", "tty"]:
    sys.modules[name] = None

REMOVED = {
    os: """fork forkpty register_at_fork memfd_create eventfd mkfifo pipe2 pread preadv pwrite pwritev readv writev
        sendfile splice lockf posix_fadvise posix_fallocate fdatasync statvfs fstatvfs chown fchown sched_getaffinity
        sched_setaffinity sched_yield nice getloadavg getuid geteuid getgid getegid getpgid setsid setpgid killpg wait
        wait4 pidfd_open O_CLOEXEC O_DIRECT O_NOFOLLOW O_NONBLOCK O_TMPFILE""".split(),  # noqa: SIM905
    select: ["epoll", "poll"],
    signal: """SIGALRM SIGCHLD SIGCONT SIGHUP SIGKILL SIGPIPE SIGQUIT SIGSTOP SIGUSR1 SIGUSR2 alarm pause
        pthread_kill pthread_sigmask setitimer sigwait""".split(),  # noqa: SIM905
    mmap: [name for name in dir(mmap) if name.startswith(("MADV_", "MAP_", "PROT_"))],
    time: ["clock_gettime", "clock_gettime_ns", "tzset"],
}


def remove(module, names):
    removed = {name: vars(module).pop(name) for name in names if name in vars(module)}

    def get_missing(name):
        if name in removed and sys._getframe(1).f_globals["__name__"] in EXEMPT:
            return removed[name]
        raise AttributeError(f"module {module.__name__!r} has no attribute {name!r}")

    module.__getattr__ = get_missing


for module, names in REMOVED.items():
    remove(module, names)
