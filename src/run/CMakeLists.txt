rw_require(jansson libjansson-dev)
rw_require(libxxhash libxxhash-dev)
rw_room(run
  SOURCES auto_resume.c command.c declarations.c files.c globals.c logging.c progress.c run.c services.c
          signals.c slurm.c state.c status_file.c steps.c stop.c trace.c trace_tensors.c unchanged.c
          watchdog.c
  MODULES jansson libxxhash)
rw_add_subdirectories(.)
