/* The launcher, the MPI plug-ins and shared memory. */
#include "base/memory.h"
#include "inspect/exam.h"

#include <errno.h>
#include <limits.h>
#include <net/if.h>
#include <netdb.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/statvfs.h>
#include <unistd.h>

#define SHARED_MEMORY "/dev/shm"
#define ENOUGH_SHARED_BYTES ((uint64_t)1 << 30)
#define ENOUGH_LOCKED_BYTES ((rlim_t)1 << 30)

/* gloo offers the other ranks the first address of this host's name, or else loopback. */
static bool host_name_is_local(void)
{
    char name[HOST_NAME_MAX + 1] = "";
    struct addrinfo *found;
    gethostname(name, sizeof name - 1);
    if (getaddrinfo(name, NULL, &(struct addrinfo){.ai_socktype = SOCK_STREAM}, &found) != 0)
        return true;
    char address[NI_MAXHOST] = "";
    getnameinfo(found->ai_addr, found->ai_addrlen, address, sizeof address, NULL, 0, NI_NUMERICHOST);
    freeaddrinfo(found);
    return strncmp(address, "127.", 4) == 0 || strcmp(address, "::1") == 0;
}

static void check_gloo_interfaces(rwi_exam *exam)
{
    static const char remedy[] = "for a PyTorch job, set GLOO_SOCKET_IFNAME to the interface that joins the "
                                 "nodes, as \"ip address\" names it";
    const rw_launch *launch = exam->launch;
    bool spans_nodes =
        launch->node_count > 1 || launch->node_rank > 0 ||
        (launch->local_world_size != RW_UNKNOWN && launch->local_world_size < launch->world_size);
    const char *list = getenv("GLOO_SOCKET_IFNAME");
    if (!list || !*list) {
        rwi_exam_line(exam, "gloo", "uses the host name's address, since GLOO_SOCKET_IFNAME is unset");
        if (launch->node_count != 1 && host_name_is_local())
            rwi_exam_warn(exam, remedy, "this host's name gives no address that other nodes can reach");
        return;
    }
    rwi_exam_line(exam, "gloo", "uses GLOO_SOCKET_IFNAME=%s", list);
    for (const char *at = list; *at; at += *at == ',') {
        char name[2 * IF_NAMESIZE];
        int length = (int)strcspn(at, ",");
        snprintf(name, sizeof name, "%.*s", length, at);
        at += length;
        if (if_nametoindex(name) == 0)
            rwi_exam_warn(exam, remedy, "this host has no interface \"%s\"; gloo takes whole names only",
                          name);
        else if (spans_nodes && strcmp(name, "lo") == 0)
            rwi_exam_warn(exam, remedy, "other nodes cannot reach the interface \"lo\"");
    }
}

void rwi_check_launcher(rwi_exam *exam)
{
    rwi_exam_section(exam, "launcher", "Launcher");
    rw_status status = rw_launch_discover(NULL, &exam->launch);
    exam->out_of_memory |= status == RW_ERR_NOMEM;
    if (status != RW_OK) {
        rwi_exam_failure(exam, "correct the variable, or unset it");
        return;
    }
    const rw_launch *launch = exam->launch;
    /* clang-format off */
    rwi_exam_facts(exam, json_pack("{ss ss si si so so so}",
        "launcher", launch->launcher,
        "started_by", launch->started_by,
        "rank", launch->rank,
        "world_size", launch->world_size,
        "local_rank", rwi_json_known(launch->local_rank),
        "local_world_size", rwi_json_known(launch->local_world_size),
        "master_addr", rwi_json_text(launch->master_addr)));
    /* clang-format on */
    rwi_exam_line(exam, "started by", "%s", launch->started_by);
    rwi_exam_line(exam, "rank", "%d of %d", launch->rank, launch->world_size);
    if (launch->local_rank != RW_UNKNOWN && launch->local_world_size != RW_UNKNOWN)
        rwi_exam_line(exam, "local rank", "%d of %d", launch->local_rank, launch->local_world_size);
    if (launch->master_addr)
        rwi_exam_line(exam, "master", "%s", launch->master_addr);
    else if (launch->node_count != 1)
        rwi_exam_warn(exam, "export MASTER_ADDR, if the job uses torch.distributed",
                      "no variable names rank 0's host");
    check_gloo_interfaces(exam);
    if (strcmp(launch->started_by, "openmpi") == 0)
        rwi_exam_line(exam, "to stop", "send mpirun USR1, since after TERM it leaves no time to save");

    for (const rw_evidence *item = launch->evidence; item < launch->evidence + launch->evidence_count;
         item++) {
        if (!item->believed && strncmp(item->reason, "contradicts", strlen("contradicts")) == 0)
            rwi_exam_warn(exam, "unset it, since other programs may believe it", "%s=%s %s", item->variable,
                          item->value, item->reason);
    }
}

void rwi_check_plugins(rwi_exam *exam)
{
    static const char *const families[] = {"openmpi", "mpich"};
    rwi_exam_section(exam, "mpi", "MPI plug-ins");
    json_t *found = json_object();
    for (size_t i = 0; i < RWI_COUNT(families); i++) {
        char *path;
        bool exists = rw_comm_find_plugin(families[i], &path) == RW_OK;
        rwi_exam_line(exam, families[i], "%s", exists ? path : "not found");
        exam->out_of_memory |= json_object_set_new(found, families[i], rwi_json_text(path)) != 0;
        rw_free(path);
    }
    rwi_exam_facts(exam, found);
}

void rwi_check_shared_memory(rwi_exam *exam)
{
    static const char enlarge[] = "NCCL and loader workers pass data through it: use docker --shm-size=8g or "
                                  "--ipc=host, or in Kubernetes mount an emptyDir with medium: Memory";
    rwi_exam_section(exam, "shared_memory", "Shared memory");
    struct statvfs space;
    if (statvfs(SHARED_MEMORY, &space) != 0 || access(SHARED_MEMORY, W_OK) != 0) {
        rwi_exam_warn(exam, "mount a writable tmpfs there", SHARED_MEMORY " is unusable: %s",
                      strerror(errno));
        return;
    }
    uint64_t total = (uint64_t)space.f_blocks * space.f_frsize,
             available = (uint64_t)space.f_bavail * space.f_frsize;
    struct rlimit locked;
    bool is_limited = getrlimit(RLIMIT_MEMLOCK, &locked) == 0 && locked.rlim_cur != RLIM_INFINITY;
    rwi_exam_facts(exam, json_pack("{sI sI so}", "total_bytes", (json_int_t)total, "free_bytes",
                                   (json_int_t)available, "lock_limit_bytes",
                                   is_limited ? json_integer((json_int_t)locked.rlim_cur) : json_null()));
    rwi_exam_line(exam, SHARED_MEMORY, "%.2f GiB free of %.2f GiB", (double)available / RWI_GIB,
                  (double)total / RWI_GIB);

    /* A tmpfs with no limit reports no blocks. */
    if (total > 0 && total < ENOUGH_SHARED_BYTES)
        rwi_exam_warn(exam, enlarge, SHARED_MEMORY " holds only %d MiB", (int)(total >> 20));
    else if (total > 0 && available < total / 10)
        rwi_exam_warn(exam, "remove what dead jobs have left there", SHARED_MEMORY " is over 90%% full");
    if (is_limited && locked.rlim_cur < ENOUGH_LOCKED_BYTES && exam->topology &&
        exam->topology->gpus->infiniband.answer == RW_ANSWER_YES)
        rwi_exam_warn(exam, "use ulimit -l unlimited, or docker --ulimit memlock=-1",
                      "only %d KiB can be locked, too little for InfiniBand's buffers",
                      (int)(locked.rlim_cur >> 10));
}
