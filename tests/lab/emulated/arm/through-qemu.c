/* Preloaded on the Arm machine, so that its shell can start Arm programs. binfmt_misc would change the host. */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <sys/syscall.h>
#include <unistd.h>

int execve(const char *path, char *const argv[], char *const envp[]) {
    syscall(SYS_execve, path, argv, envp);
    if (errno != ENOEXEC) return -1;
    unsigned char header[19] = {0};
    int file = open(path, O_RDONLY | O_CLOEXEC), count = 0;
    if (read(file, header, sizeof header) < 0 || header[18] != 0xb7) return errno = ENOEXEC, -1;
    while (argv[count]) count++;
    char *words[count + 6];
    words[0] = "/usr/bin/qemu-aarch64", words[1] = "-L", words[2] = "/usr/aarch64-linux-gnu";
    words[3] = "-U", words[4] = "LD_PRELOAD", words[5] = (char *)path;
    for (int i = 1; i <= count; i++) words[i + 5] = argv[i];
    return syscall(SYS_execve, words[0], words, envp);
}
