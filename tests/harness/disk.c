// Preloaded into the ledger: its syncs wait while the file STALL exists, and fail while FAIL does.
#include <errno.h>
#include <sys/syscall.h>
#include <unistd.h>

static int sync_by(long call, int file) {
  while (access(STALL, F_OK) == 0) usleep(10000);
  if (access(FAIL, F_OK) != 0) return syscall(call, file);
  errno = EIO;
  return -1;
}

int fsync(int file) { return sync_by(SYS_fsync, file); }
int fdatasync(int file) { return sync_by(SYS_fdatasync, file); }
