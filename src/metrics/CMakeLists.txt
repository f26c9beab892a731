rw_require(jansson libjansson-dev)
rw_require(libxxhash libxxhash-dev)
rw_module(metrics
  SOURCES event.c event_file.c histogram.c queue.c relay.c report.c report_text.c selection.c tensorboard.c
          timers.c trace.c
  PACKAGES jansson libxxhash)
target_sources(rw_metrics PRIVATE cuda/events.c)
