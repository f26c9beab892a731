rw_require(jansson libjansson-dev)
rw_require(libxxhash libxxhash-dev)
rw_module(run
  SOURCES auto_resume.c command.c data.c declarations.c distinct.c files.c globals.c interrupts.c logging.c
          async_save.c frozen.c platform.c save.c starts.c
          progress.c replaced.c resume.c run.c services.c signals.c slurm.c state.c status_file.c steps.c stop.c
          trace.c trace_parts.c trace_tensors.c unchanged.c watchdog.c
          data_list.c data_options.c
  PACKAGES jansson libxxhash)
