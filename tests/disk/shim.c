// Stands between the server and its disk, through LD_PRELOAD, so that SQLite and every library are covered too.
//
// SHIM_DISK is the folder that it watches, and SHIM_STATE one for its own files:
//
// - Each sync records what is now durable: a file's bytes as "<identity>", a folder's entries as "<identity>.dir".
//   A test builds the disk anew from these alone, which is what a power cut may leave. "root" names the first folder.
// - While a file "full" is there, whatever needs room fails with ENOSPC. If it holds a number, that many writes pass first.
#define _GNU_SOURCE
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

static const char *disk, *state;
static pthread_mutex_t recording = PTHREAD_MUTEX_INITIALIZER;

static int is_watched(const char *path) { return disk && strncmp(path, disk, strlen(disk)) == 0; }

static int path_of(int fd, char *path) {
    char link[64];
    snprintf(link, sizeof link, "/proc/self/fd/%d", fd);
    ssize_t length = readlink(link, path, PATH_MAX - 1);
    path[length < 0 ? 0 : length] = 0;
    return is_watched(path);
}

// An inode's number is soon used again, so its time of birth goes with it.
static int identify(int folder, const char *name, char *identity) {
    struct statx status;
    if (statx(folder, name, AT_EMPTY_PATH | AT_SYMLINK_NOFOLLOW, STATX_INO | STATX_BTIME | STATX_TYPE, &status)) return -1;
    sprintf(identity, "%llu-%lld-%u%s", status.stx_ino, status.stx_btime.tv_sec, status.stx_btime.tv_nsec,
            S_ISDIR(status.stx_mode) ? ".dir" : "");
    return S_ISDIR(status.stx_mode);
}

static void record(int fd, int deep) {
    char identity[96], source[64], draft[PATH_MAX], final[PATH_MAX], buffer[1 << 16];
    int is_folder = identify(fd, "", identity);
    snprintf(source, sizeof source, "/proc/self/fd/%d", fd);
    snprintf(draft, sizeof draft, "%s/%s.draft", state, identity);
    snprintf(final, sizeof final, "%s/%s", state, identity);
    FILE *out = fopen(draft, "w");
    if (is_folder) {
        DIR *folder = opendir(source);
        for (struct dirent *entry; folder && (entry = readdir(folder));) {
            if (!strcmp(entry->d_name, ".") || !strcmp(entry->d_name, "..") || identify(fd, entry->d_name, identity) < 0) continue;
            fprintf(out, "%s %s\n", identity, entry->d_name);
            int child = deep ? openat(fd, entry->d_name, O_RDONLY) : -1;
            if (child >= 0) record(child, deep), close(child);
        }
        if (folder) closedir(folder);
    } else {
        // To close another descriptor of SQLite's files would drop its locks.
        int in = (fcntl(fd, F_GETFL) & O_ACCMODE) == O_WRONLY ? open(source, O_RDONLY) : fd;
        off_t offset = 0;
        for (ssize_t length; (length = pread(in, buffer, sizeof buffer, offset)) > 0; offset += length) fwrite(buffer, 1, length, out);
        if (in != fd) close(in);
    }
    fclose(out);
    rename(draft, final);
}

// What is there at the start is durable.
__attribute__((constructor)) static void start(void) {
    char identity[96], path[PATH_MAX];
    state = getenv("SHIM_STATE");
    int root = open(disk = getenv("SHIM_DISK"), O_RDONLY);
    record(root, 1);
    identify(root, "", identity);
    close(root);
    snprintf(path, sizeof path, "%s/root", state);
    FILE *out = fopen(path, "w");
    fputs(identity, out);
    fclose(out);
}

int fsync(int fd) {
    char path[PATH_MAX];
    if (!path_of(fd, path)) return syscall(SYS_fsync, fd);
    pthread_mutex_lock(&recording);
    record(fd, 0);
    pthread_mutex_unlock(&recording);
    return 0;
}

int fdatasync(int fd) { return fsync(fd); }

static int is_full(void) {
    static int passed;
    char path[PATH_MAX], allowed[16] = {0};
    snprintf(path, sizeof path, "%s/full", state);
    int flag = open(path, O_RDONLY);
    if (flag < 0) return __atomic_store_n(&passed, 0, __ATOMIC_RELAXED), 0;
    ssize_t length = read(flag, allowed, sizeof allowed - 1);
    close(flag);
    if (length > 0 && __atomic_fetch_add(&passed, 1, __ATOMIC_RELAXED) < atoi(allowed)) return 0;
    errno = ENOSPC;
    return 1;
}

static int has_no_room(int fd) {
    char path[PATH_MAX];
    return path_of(fd, path) && is_full();
}

ssize_t write(int fd, const void *bytes, size_t length) { return has_no_room(fd) ? -1 : syscall(SYS_write, fd, bytes, length); }

ssize_t writev(int fd, const struct iovec *parts, int count) { return has_no_room(fd) ? -1 : syscall(SYS_writev, fd, parts, count); }

ssize_t pwrite64(int fd, const void *bytes, size_t length, off64_t offset) {
    return has_no_room(fd) ? -1 : syscall(SYS_pwrite64, fd, bytes, length, offset);
}

int mkdir(const char *path, mode_t mode) { return is_watched(path) && is_full() ? -1 : syscall(SYS_mkdirat, AT_FDCWD, path, mode); }
