/* A run reaches every module, so linking this statically needs every dependency. */
#include <rankwise/rankwise.h>

#include <stdio.h>

int main(void)
{
    const char *arguments[] = {"--micro-batch-size=1", "--train-iters=1", "--bind=none"};
    rw_options *options = NULL;
    rw_run *run = NULL;
    rw_run_setup setup = RW_RUN_SETUP_INIT;
    bool opened = rw_run_options_create(&options) == RW_OK &&
                  rw_options_parse(options, arguments, 3, 0) == RW_OK &&
                  rw_run_open(options, &setup, &run) == RW_OK;
    if (opened)
        printf("%s on %d\n", rw_version(), rw_comm_size(rw_run_comm(run)));
    else
        fprintf(stderr, "%s\n", rw_last_error());
    rw_run_close(run);
    rw_options_destroy(options);
    return !opened;
}
