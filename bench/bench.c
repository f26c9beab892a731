#include "bench.h"

#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#define ROUNDS 31
#define ROUND_S 0.01

double bench_now_s(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

static rw_status time_call(const bench_side *side, int calls, double *call_s)
{
    rw_status status = RW_OK;
    double start_s = bench_now_s();
    for (int i = 0; i < calls && status == RW_OK; i++)
        status = side->run(side->context);
    *call_s = (bench_now_s() - start_s) / calls;
    return status;
}

/* Warms the side up, and finds how many calls fill a round. */
static rw_status calibrate(const bench_side *side, int fixed_calls, int *calls)
{
    for (*calls = fixed_calls ? fixed_calls : 1;; *calls *= 2) {
        double call_s;
        rw_status status = time_call(side, *calls, &call_s);
        if (status != RW_OK || fixed_calls || call_s * *calls >= ROUND_S / 2)
            return status;
    }
}

static int ascending(const void *a, const void *b)
{
    double left = *(const double *)a, right = *(const double *)b;
    return (left > right) - (left < right);
}

static double median(double *values, int count)
{
    qsort(values, (size_t)count, sizeof *values, ascending);
    return values[count / 2];
}

static void print_side(const bench_case *comparison, const bench_side *side, double call_s)
{
    if (comparison->work > 0)
        printf("    %-34s %10.3f %s\n", side->name, comparison->work / call_s, comparison->unit);
    else if (call_s < 1e-6)
        printf("    %-34s %10.1f ns\n", side->name, call_s * 1e9);
    else
        printf("    %-34s %10.1f us\n", side->name, call_s * 1e6);
}

static rw_status record(const bench_case *comparison, double ours_s, double peer_s, double speed)
{
    static const char *const shows[] = {"detail", "table", "plot"};
    const char *path = getenv("RANKWISE_BENCH_FIGURES");
    if (!path)
        return RW_OK;
    FILE *file = fopen(path, "a");
    if (!file)
        return rw_set_error(RW_ERR_SYSTEM, "cannot open the file that RANKWISE_BENCH_FIGURES names");
    double work = comparison->work;
    fprintf(file, "%s\t%g\t%s\t%g\t%s\t%g\t%s\n", comparison->title, work > 0 ? work / ours_s : ours_s,
            comparison->peer.name, work > 0 ? work / peer_s : peer_s, work > 0 ? comparison->unit : "s",
            speed, shows[comparison->show]);
    return fclose(file) == 0 ? RW_OK : rw_set_error(RW_ERR_SYSTEM, "cannot write the figures");
}

rw_status bench_compare(const bench_case *comparison)
{
    int our_calls = 0, peer_calls = 0;
    rw_status status = calibrate(&comparison->ours, comparison->calls, &our_calls);
    if (status == RW_OK)
        status = calibrate(&comparison->peer, comparison->calls, &peer_calls);

    double ours_s[ROUNDS], peer_s[ROUNDS], speeds[ROUNDS];
    int rounds = comparison->rounds > 0 && comparison->rounds < ROUNDS ? comparison->rounds : ROUNDS;
    for (int round = 0; round < rounds && status == RW_OK; round++) {
        status = time_call(&comparison->ours, our_calls, &ours_s[round]);
        if (status == RW_OK)
            status = time_call(&comparison->peer, peer_calls, &peer_s[round]);
        if (status == RW_OK)
            speeds[round] = peer_s[round] / ours_s[round];
    }
    if (status != RW_OK || comparison->silent)
        return status;

    printf("  %s\n", comparison->title);
    double our_s = median(ours_s, rounds), their_s = median(peer_s, rounds), speed = median(speeds, rounds);
    print_side(comparison, &comparison->ours, our_s);
    print_side(comparison, &comparison->peer, their_s);
    printf("    %.2fx the speed\n", speed);
    fflush(stdout);
    return record(comparison, our_s, their_s, speed);
}
