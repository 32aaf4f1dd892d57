// A loopback TCP proxy that lengthens each round trip: delay-proxy PORT SERVER_PORT MICROSECONDS
//
// Requests wait for the whole delay and replies pass at once. Neither end can tell that from half
// the delay each way, and it takes half as many timers. Writes block, which suits small messages.

#include <arpa/inet.h>
#include <netinet/tcp.h>
#include <signal.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/timerfd.h>
#include <time.h>
#include <unistd.h>

enum { MAX_SOCKETS = 1024, MAX_EVENTS = 64, NANOS_PER_SECOND = 1000000000 };

// Bytes that wait to be sent. An empty chunk closes its socket, after the chunks before it.
struct chunk {
    struct chunk *next;
    int64_t due;
    int to;
    size_t length;
    char bytes[];
};

static struct {
    int other;
    bool is_client, is_open;
} sockets[MAX_SOCKETS];

// The delay is constant, so one list in order of arrival is also in order of due time.
static struct chunk *head, *tail;
static int64_t delay;
static int poller, timer;

static void require(bool ok, const char *what) {
    if (!ok) {
        perror(what);
        exit(1);
    }
}

static int64_t now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (int64_t)time.tv_sec * NANOS_PER_SECOND + time.tv_nsec;
}

static struct sockaddr_in loopback(const char *port) {
    return (struct sockaddr_in){
        .sin_family = AF_INET,
        .sin_port = htons(atoi(port)),
        .sin_addr.s_addr = htonl(INADDR_LOOPBACK),
    };
}

static void watch(int fd) {
    struct epoll_event event = {.events = EPOLLIN, .data.fd = fd};
    require(epoll_ctl(poller, EPOLL_CTL_ADD, fd, &event) == 0, "epoll_ctl");
}

// Setting the timer also clears its last expiry, so it is never read.
static void set_timer(void) {
    int64_t due = head ? head->due : 0;
    struct itimerspec when = {.it_value = {due / NANOS_PER_SECOND, due % NANOS_PER_SECOND}};
    timerfd_settime(timer, TFD_TIMER_ABSTIME, &when, NULL);
}

// A failed write needs no handling, because the next read of that socket fails too.
static void send_now(int to, const char *bytes, size_t length) {
    for (ssize_t sent; length > 0 && (sent = write(to, bytes, length)) > 0; length -= sent) {
        bytes += sent;
    }
}

static void send_later(int to, const char *bytes, size_t length) {
    struct chunk *chunk = malloc(sizeof *chunk + length);
    require(chunk, "malloc");
    *chunk = (struct chunk){.due = now() + delay, .to = to, .length = length};
    memcpy(chunk->bytes, bytes, length);
    if (head) {
        tail = tail->next = chunk;
    } else {
        head = tail = chunk;
        set_timer();
    }
}

static void send_due(void) {
    while (head && head->due <= now()) {
        struct chunk *chunk = head;
        head = chunk->next;
        if (chunk->length > 0) {
            send_now(chunk->to, chunk->bytes, chunk->length);
        } else {
            close(chunk->to);
        }
        free(chunk);
    }
    set_timer();
}

static void open_socket(int fd, int other, bool is_client) {
    require(fd >= 0 && fd < MAX_SOCKETS, "socket");
    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    sockets[fd].other = other;
    sockets[fd].is_client = is_client;
    sockets[fd].is_open = true;
    watch(fd);
}

static void close_later(int fd) {
    sockets[fd].is_open = false;
    epoll_ctl(poller, EPOLL_CTL_DEL, fd, NULL);
    send_later(fd, "", 0);
}

static void forward(int from) {
    static char bytes[65536];
    int to = sockets[from].other;
    ssize_t length = recv(from, bytes, sizeof bytes, MSG_DONTWAIT);
    if (length <= 0) {
        close_later(from);
        close_later(to);
    } else if (sockets[from].is_client) {
        send_later(to, bytes, length);
    } else {
        send_now(to, bytes, length);
    }
}

int main(int argc, char **argv) {
    require(argc == 4, "usage: delay-proxy PORT SERVER_PORT MICROSECONDS");
    struct sockaddr_in own = loopback(argv[1]), remote = loopback(argv[2]);
    delay = atoll(argv[3]) * 1000;
    signal(SIGPIPE, SIG_IGN);

    int listener = socket(AF_INET, SOCK_STREAM, 0);
    require(bind(listener, (struct sockaddr *)&own, sizeof own) == 0, "bind");
    require(listen(listener, SOMAXCONN) == 0, "listen");
    poller = epoll_create1(0);
    timer = timerfd_create(CLOCK_MONOTONIC, 0);
    watch(listener);
    watch(timer);

    for (;;) {
        struct epoll_event events[MAX_EVENTS];
        int count = epoll_wait(poller, events, MAX_EVENTS, -1);
        for (int n = 0; n < count; n++) {
            int fd = events[n].data.fd;
            if (fd == listener) {
                int client = accept(listener, NULL, NULL), server = socket(AF_INET, SOCK_STREAM, 0);
                require(connect(server, (struct sockaddr *)&remote, sizeof remote) == 0, "connect");
                open_socket(client, server, true);
                open_socket(server, client, false);
            } else if (fd != timer && sockets[fd].is_open) {
                forward(fd);
            }
        }
        // Sockets are closed only here, so that no event above is for a number that was reused.
        if (head && head->due <= now()) send_due();
    }
}
