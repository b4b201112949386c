// Importing OneFlow listens on 0.0.0.0 for a moment, even in a single process, and no setting changes that.
// The comparison preloads this, with and without the shim, to keep that socket on the loopback interface.
#include <netinet/in.h>
#include <sys/syscall.h>
#include <unistd.h>

int bind(int socket, const struct sockaddr *address, socklen_t size) {
  struct sockaddr_in local;
  if (size >= sizeof local && address->sa_family == AF_INET) {
    local = *(const struct sockaddr_in *)address;
    if (local.sin_addr.s_addr == htonl(INADDR_ANY)) local.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
    return (int)syscall(SYS_bind, socket, &local, sizeof local);
  }
  return (int)syscall(SYS_bind, socket, address, size);
}
