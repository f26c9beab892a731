#include "checkpoint/lease.h"

#include <rankwise/checkpoint.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/log.h"
#include "base/memory.h"
#include "base/parallel.h"
#include "base/printable.h"
#include "checkpoint/directory.h"
#include "checkpoint/process.h"

#include <errno.h>
#include <fcntl.h>
#include <jansson.h>
#include <semaphore.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <unistd.h>

#define RECORD_BYTES 4096
/* A longer path is left out of the record, which must hold it even if every byte is escaped. */
#define RECORDED_PATH_BYTES 512
#define POLL_MS 20
#define MAX_BEAT_MS 1000
#define BEATS_PER_LEASE 10
/* One heartbeat may be the last of a job that is being killed. */
#define BEATS_OF_A_LIVE_HOLDER 2
/* An old heartbeat may be only a clock that has jumped, so its holder is watched for this many beats. */
#define BEATS_BEFORE_TAKEOVER 5
#define BEATS_BEFORE_REPORT 3
#define NS_PER_MS 1000000
#define DEFAULT_LEASE_MS 60000

struct rwi_lease {
    rwi_path run_dir, path;
    rwi_lease_proof proof;
    rwi_process self;
    int64_t lease_ms;
    int fd;
    bool claimed, beating;
    pthread_t heart;
    sem_t stop;
    rwi_lease *second;
};

/* The highest-numbered lease file, as last seen. */
typedef struct holder {
    uint64_t number; /* 0 if there is none. */
    rwi_process process;
    char token[sizeof((rwi_lease_proof *)0)->token];
    int64_t lease_ms, beat_ms;
    char run_dir[RECORDED_PATH_BYTES]; /* Where it was taken, or "". */
} holder;

static int64_t to_ms(struct timespec time)
{
    return (int64_t)time.tv_sec * 1000 + time.tv_nsec / NS_PER_MS;
}

static int64_t beat_interval_ms(int64_t lease_ms)
{
    return RWI_MAX(RWI_MIN(lease_ms / BEATS_PER_LEASE, MAX_BEAT_MS), 1);
}

static int64_t watch_ms(const holder *other, int beats)
{
    return RWI_MIN(other->lease_ms, beats * beat_interval_ms(other->lease_ms));
}

static void pause_briefly(void)
{
    nanosleep(&(struct timespec){.tv_nsec = (long)POLL_MS * NS_PER_MS}, NULL);
}

rwi_path rwi_lease_directory(const char *run_dir)
{
    return rwi_path_join(run_dir, "lease");
}

static rwi_path lease_path(const char *run_dir, uint64_t number)
{
    return rwi_path_join(rwi_lease_directory(run_dir).text, "%09" PRIu64 ".json", number);
}

/* A record that cannot be parsed is of an unknown holder, whom only its heartbeat speaks for. */
static rw_status parse_record(const char *text, size_t bytes, holder *out)
{
    const char *host, *pid_space, *token;
    json_int_t pid, started, lease_ms;
    errno = 0;
    json_t *record = json_loadb(text, bytes, 0, NULL);
    bool parsed = record && json_unpack(record, "{s:s, s:I, s:s, s:I, s:s, s:I}", "host", &host, "pid", &pid,
                                        "pid_space", &pid_space, "started", &started, "token", &token,
                                        "lease_ms", &lease_ms) == 0;
    if (parsed) {
        out->process = (rwi_process){.pid = pid, .started = started};
        snprintf(out->process.host, sizeof out->process.host, "%s", host);
        snprintf(out->process.pid_space, sizeof out->process.pid_space, "%s", pid_space);
        snprintf(out->token, sizeof out->token, "%s", token);
        out->lease_ms = lease_ms;
        const char *run_dir = json_string_value(json_object_get(record, "run_dir"));
        snprintf(out->run_dir, sizeof out->run_dir, "%s", run_dir ? run_dir : "");
    }
    json_decref(record);
    return parsed || errno != ENOMEM ? RW_OK : rwi_fail(RW_ERR_NOMEM, "out of memory for the lease");
}

typedef struct record_file {
    char text[RECORD_BYTES];
    size_t bytes;
    int64_t beat_ms;
} record_file;

/* Opens the file afresh, which makes NFS drop what it has cached. */
static rw_status read_record(const char *path, record_file *out)
{
    int fd;
    uint64_t bytes;
    RWI_TRY(rwi_open_regular(path, O_RDONLY, &fd, &bytes));
    struct stat info;
    ssize_t count = fstat(fd, &info) == 0 ? pread(fd, out->text, sizeof out->text, 0) : -1;
    rw_status status = count < 0 ? rwi_fail_errno(RW_ERR_IO, "cannot read %s", path) : RW_OK;
    close(fd);
    RWI_TRY(status);
    out->bytes = (size_t)count;
    out->beat_ms = to_ms(info.st_mtim);
    return RW_OK;
}

/* A copy that was made with hard links shares the file of the original's holder, and with it the heartbeat.
 */
static bool holds_another_directory(const holder *other, const char *run_dir)
{
    return other->run_dir[0] &&
           rwi_is_same_file(lease_path(run_dir, other->number).text,
                            lease_path(other->run_dir, other->number).text) &&
           !rwi_is_same_file(rwi_lease_directory(run_dir).text, rwi_lease_directory(other->run_dir).text);
}

static bool is_absent(const holder *other, const char *run_dir)
{
    return rwi_process_is_gone(&other->process) || holds_another_directory(other, run_dir);
}

static rw_status read_holder(const char *run_dir, uint64_t number, int64_t default_lease_ms, holder *out)
{
    *out = (holder){.number = number, .lease_ms = default_lease_ms, .process.host = "an unknown host"};
    record_file file;
    RWI_TRY(read_record(lease_path(run_dir, number).text, &file));
    out->beat_ms = file.beat_ms;
    return parse_record(file.text, file.bytes, out);
}

static rw_status find_holder(const char *run_dir, int64_t default_lease_ms, holder *out)
{
    uint64_t *numbers;
    size_t count;
    RWI_TRY(rwi_list_numbered(rwi_lease_directory(run_dir).text, "", ".json", &numbers, &count));
    /* A file may be released between the listing and the reading. */
    rw_status status = RW_ERR_NOT_FOUND;
    while (count > 0 && status == RW_ERR_NOT_FOUND)
        status = read_holder(run_dir, numbers[--count], default_lease_ms, out);
    free(numbers);
    if (status == RW_ERR_NOT_FOUND)
        *out = (holder){0};
    return status == RW_ERR_NOT_FOUND ? RW_OK : status;
}

static rw_status write_record(rwi_lease *lease, const char *path)
{
    const rwi_process *self = &lease->self;
    const char *run_dir = lease->run_dir.text;
    json_t *record =
        json_pack("{s:s, s:I, s:s, s:I, s:s, s:I, s:s}", "host", self->host, "pid", (json_int_t)self->pid,
                  "pid_space", self->pid_space, "started", (json_int_t)self->started, "token",
                  lease->proof.token, "lease_ms", (json_int_t)lease->lease_ms, "run_dir",
                  strlen(run_dir) < RECORDED_PATH_BYTES && rwi_is_utf8(run_dir) ? run_dir : "");
    char text[RECORD_BYTES];
    size_t bytes = record ? json_dumpb(record, text, sizeof text - 1, 0) : 0;
    json_decref(record);
    if (bytes == 0 || bytes >= sizeof text)
        return rwi_fail(RW_ERR_NOMEM, "out of memory for %s", path);
    text[bytes++] = '\n';

    int fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    if (fd < 0)
        return rwi_fail_errno(errno == EEXIST ? RW_ERR_STATE : RW_ERR_IO,
                              "the run directory must be writable; cannot create %s", path);
    rw_status status = rwi_finish_file(fd, path, rwi_write_all(fd, path, text, bytes));
    if (status != RW_OK)
        unlink(path);
    return status;
}

/* Sets `claimed`, unless another contender was first. A link makes the record appear whole. */
static rw_status claim(rwi_lease *lease, const char *draft, uint64_t number)
{
    lease->proof.number = number;
    lease->path = lease_path(lease->run_dir.text, number);
    rw_status status = RW_OK;
    if (utimensat(AT_FDCWD, draft, NULL, 0) != 0 || link(draft, lease->path.text) != 0)
        status = write_record(lease, lease->path.text); /* Not every file system has links. */
    lease->claimed = status == RW_OK;
    return status == RW_ERR_STATE ? RW_OK : status;
}

static rw_status refuse(const rwi_lease *lease, const holder *other)
{
    return rwi_fail(RW_ERR_STATE,
                    "%s is in use by process %" PRId64 " on %s; stop that job, or use another run directory",
                    lease->run_dir.text, other->process.pid, other->process.host);
}

/* The draft's time is the file system's own, so hosts need not agree on the time to judge a heartbeat. */
static rw_status contend(rwi_lease *lease, const char *draft)
{
    struct stat info;
    if (stat(draft, &info) != 0)
        return rwi_fail_errno(RW_ERR_IO, "cannot look at %s", draft);
    int64_t start_ns = rwi_monotonic_ns(), quiet_since_ms = 0;
    holder seen = {0}, now;
    for (int beats = 0; !lease->claimed; seen = now) {
        RWI_TRY(find_holder(lease->run_dir.text, lease->lease_ms, &now));
        int64_t now_ms = to_ms(info.st_mtim) + (rwi_monotonic_ns() - start_ns) / NS_PER_MS;
        bool same = now.number == seen.number;
        if (!same || now.beat_ms != seen.beat_ms) {
            beats = same ? beats + 1 : 0;
            int64_t credit_ms = now.lease_ms - watch_ms(&now, BEATS_BEFORE_TAKEOVER);
            quiet_since_ms = same ? now_ms : RWI_MAX(RWI_MIN(now.beat_ms, now_ms), now_ms - credit_ms);
        }
        if (!now.number || is_absent(&now, lease->run_dir.text) || now_ms - quiet_since_ms > now.lease_ms)
            RWI_TRY(claim(lease, draft, now.number + 1));
        else if (beats >= BEATS_OF_A_LIVE_HOLDER)
            return refuse(lease, &now);
        else if (!same)
            rwi_log(RW_LOG_WARNING,
                    "process %" PRId64 " on %s holds %s; waiting up to %.0f s to see whether it is alive",
                    now.process.pid, now.process.host, lease->run_dir.text,
                    (double)(now.lease_ms - (now_ms - quiet_since_ms)) / 1000);
        if (!lease->claimed)
            pause_briefly();
    }
    return RW_OK;
}

static void remove_older(const rwi_lease *lease)
{
    uint64_t *numbers;
    size_t count;
    if (rwi_list_numbered(rwi_lease_directory(lease->run_dir.text).text, "", ".json", &numbers, &count) !=
        RW_OK)
        return;
    for (size_t i = 0; i < count && numbers[i] < lease->proof.number; i++)
        unlink(lease_path(lease->run_dir.text, numbers[i]).text);
    free(numbers);
}

/* A missed beat is not an error here: if it costs the lease, the next check says so. */
static void *beat(void *context)
{
    rwi_lease *lease = context;
    int64_t interval_ms = beat_interval_ms(lease->lease_ms);
    for (;;) {
        int64_t due_ms = rwi_monotonic_ns() / NS_PER_MS + interval_ms;
        struct timespec due = {.tv_sec = due_ms / 1000, .tv_nsec = due_ms % 1000 * NS_PER_MS};
        if (sem_clockwait(&lease->stop, CLOCK_MONOTONIC, &due) == 0)
            return NULL;
        futimens(lease->fd, NULL);
    }
}

static rw_status start_beating(rwi_lease *lease)
{
    lease->fd = open(lease->path.text, O_WRONLY | O_CLOEXEC);
    if (lease->fd < 0 || futimens(lease->fd, NULL) != 0)
        return rwi_fail_operation("renew", lease->path.text);
    lease->beating = rwi_start_thread(&lease->heart, beat, lease);
    return lease->beating ? RW_OK : rwi_fail_errno(RW_ERR_SYSTEM, "cannot start the lease's heartbeat");
}

static rw_status acquire(rwi_lease *lease)
{
    rwi_path directory = rwi_lease_directory(lease->run_dir.text);
    rwi_path draft = rwi_path_join(directory.text, "draft-%s", lease->proof.token);
    RWI_TRY(rwi_make_directories(directory.text));
    RWI_TRY(write_record(lease, draft.text));
    rw_status status = contend(lease, draft.text);
    unlink(draft.text);
    RWI_TRY(status);
    RWI_TRY(start_beating(lease));
    remove_older(lease);
    return rwi_lease_check(lease);
}

static rw_status take_one(const char *run_dir, int64_t lease_ms, const char *token, rwi_lease **out)
{
    *out = NULL;
    rwi_lease *lease = rwi_calloc(1, sizeof *lease);
    if (!lease)
        return RW_ERR_NOMEM;
    snprintf(lease->run_dir.text, sizeof lease->run_dir.text, "%s", run_dir);
    snprintf(lease->proof.token, sizeof lease->proof.token, "%s", token);
    lease->self = rwi_process_self();
    lease->lease_ms = lease_ms ? lease_ms : DEFAULT_LEASE_MS;
    lease->proof.patience_ms = lease->lease_ms / 6;
    lease->fd = -1;
    sem_init(&lease->stop, 0, 0);
    rw_status status = acquire(lease);
    if (status == RW_OK)
        *out = lease;
    else
        rwi_lease_release(lease);
    return status;
}

/* The directory whose lease stands for the steps: the run directory that has them as its own checkpoints/,
 * whose job takes no other, or else the steps' own directory. */
static rw_status find_home_of_steps(const char *run_dir, rwi_path *home)
{
    rwi_path steps = rwi_steps_path(run_dir);
    if (!realpath(steps.text, home->text))
        return rwi_fail_errno(RW_ERR_IO, "cannot resolve %s", steps.text);
    rwi_path parent = *home;
    char *name = strrchr(parent.text, '/');
    if (strcmp(name, "/checkpoints") != 0)
        return RW_OK;
    *name = '\0';
    struct stat outer, inner;
    if (stat(parent.text, &outer) == 0 && stat(home->text, &inner) == 0 && outer.st_dev == inner.st_dev &&
        access(parent.text, W_OK) == 0)
        *home = parent;
    return RW_OK;
}

static rw_status take_second(rwi_lease *first)
{
    const char *run_dir = first->run_dir.text;
    rwi_path home;
    RWI_TRY(find_home_of_steps(run_dir, &home));
    if (rwi_is_same_file(rwi_lease_directory(run_dir).text, rwi_lease_directory(home.text).text))
        return RW_OK;
    first->proof.has_second = true;
    rw_status status = take_one(home.text, first->lease_ms, first->proof.token, &first->second);
    if (status == RW_ERR_STATE)
        rwi_record("%s shares its checkpoints with another run directory: %s", run_dir, rw_last_error());
    return status;
}

rw_status rwi_lease_take(const char *run_dir, int64_t lease_ms, rwi_lease **out)
{
    *out = NULL;
    uint64_t noise[2];
    if (getrandom(noise, sizeof noise, 0) != (ssize_t)sizeof noise)
        return rwi_fail_errno(RW_ERR_SYSTEM, "cannot draw a token for the lease");
    char token[sizeof((rwi_lease_proof *)0)->token];
    snprintf(token, sizeof token, "%016" PRIx64 "%016" PRIx64, noise[0], noise[1]);
    rwi_lease *first;
    RWI_TRY(take_one(run_dir, lease_ms, token, &first));
    rw_status status = take_second(first);
    if (status == RW_OK)
        *out = first;
    else
        rwi_lease_release(first);
    return status;
}

/* Numbers start again once the directory is empty, so the same name may since have become another job's. */
static void remove_own(const rwi_lease *lease)
{
    char earlier[RWI_MESSAGE_BYTES];
    snprintf(earlier, sizeof earlier, "%s", rw_last_error());
    /* Parsing would take memory, and the lack of that may be why the job is leaving. */
    record_file file;
    if (read_record(lease->path.text, &file) == RW_OK &&
        memmem(file.text, file.bytes, lease->proof.token, strlen(lease->proof.token)))
        unlink(lease->path.text);
    rwi_record("%s", earlier);
}

void rwi_lease_release(rwi_lease *lease)
{
    if (!lease)
        return;
    rwi_lease_release(lease->second);
    bool ours = lease->self.pid == getpid();
    if (ours && lease->beating) {
        sem_post(&lease->stop);
        pthread_join(lease->heart, NULL);
    }
    if (lease->fd >= 0)
        close(lease->fd);
    if (ours && lease->claimed)
        remove_own(lease);
    sem_destroy(&lease->stop);
    free(lease);
}

rw_status rwi_lease_check(const rwi_lease *lease)
{
    if (lease->self.pid != getpid())
        return rwi_fail(RW_ERR_STATE, "the lease on %s is the parent process's; use the store from there",
                        lease->run_dir.text);
    holder now;
    RWI_TRY(find_holder(lease->run_dir.text, 0, &now));
    if (strcmp(now.token, lease->proof.token) == 0)
        return lease->second ? rwi_lease_check(lease->second) : RW_OK;
    if (!now.number)
        return rwi_fail(RW_ERR_STATE,
                        "this job has lost its lease on %s: %s is gone, so another job may have run there; "
                        "start again to resume",
                        lease->run_dir.text, lease->path.text);
    return rwi_fail(RW_ERR_STATE,
                    "this job has lost its lease on %s to process %" PRId64 " on %s; let that job carry on",
                    lease->run_dir.text, now.process.pid, now.process.host);
}

rwi_lease_proof rwi_lease_prove(const rwi_lease *lease)
{
    return lease->proof;
}

static rw_status witness_one(const char *run_dir, const rwi_lease_proof *proof)
{
    /* A network file system may take a while to show a new name. Listing the directory hurries it. */
    for (int64_t start_ns = rwi_monotonic_ns();; pause_briefly()) {
        holder seen;
        rw_status status = find_holder(run_dir, 0, &seen);
        if (status == RW_OK && strcmp(seen.token, proof->token) == 0)
            return RW_OK;
        if ((rwi_monotonic_ns() - start_ns) / NS_PER_MS <= proof->patience_ms)
            continue;
        RWI_TRY(status);
        return rwi_fail(RW_ERR_MISMATCH,
                        "%s on %s is not the run directory that rank 0 sees; give every rank the same "
                        "directory, on a shared file system",
                        run_dir, rwi_process_self().host);
    }
}

rw_status rwi_lease_witness(const char *run_dir, const rwi_lease_proof *proof)
{
    RWI_TRY(witness_one(run_dir, proof));
    if (!proof->has_second)
        return RW_OK;
    rwi_path home;
    RWI_TRY(find_home_of_steps(run_dir, &home));
    return witness_one(home.text, proof);
}

/* Leaves in `now` the holder as last seen. */
static rw_status watch_for_a_beat(const char *run_dir, holder *now, bool *beats)
{
    const holder first = *now;
    int64_t end_ns = rwi_monotonic_ns() + RWI_MAX(watch_ms(&first, BEATS_BEFORE_REPORT), 0) * NS_PER_MS;
    while (!*beats && now->number && rwi_monotonic_ns() < end_ns) {
        pause_briefly();
        RWI_TRY(find_holder(run_dir, DEFAULT_LEASE_MS, now));
        *beats = now->number && (now->number != first.number || now->beat_ms != first.beat_ms);
    }
    return RW_OK;
}

rw_status rw_store_holder(const char *run_dir, rw_lease_holder *out)
{
    RWI_REQUIRE(run_dir);
    RWI_REQUIRE(out);
    *out = (rw_lease_holder){0};
    rwi_path absolute;
    RWI_TRY(rwi_path_absolute(run_dir, &absolute));
    holder now;
    RWI_TRY(find_holder(absolute.text, DEFAULT_LEASE_MS, &now));
    if (!now.number)
        return RW_OK;
    struct timespec time;
    clock_gettime(CLOCK_REALTIME, &time);
    int64_t silent_ms = RWI_MAX(to_ms(time) - now.beat_ms, 0);
    bool gone = is_absent(&now, absolute.text), beats = false;
    if (!gone && silent_ms > now.lease_ms)
        RWI_TRY(watch_for_a_beat(absolute.text, &now, &beats));
    if (!now.number)
        return RW_OK;
    out->pid = now.process.pid;
    out->silent_ms = beats ? 0 : silent_ms;
    out->held = beats || (!gone && silent_ms <= now.lease_ms);
    memcpy(out->host, now.process.host, sizeof out->host);
    return RW_OK;
}
