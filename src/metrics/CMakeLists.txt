rw_require(jansson libjansson-dev)
rw_require(libutf8proc libutf8proc-dev)
rw_require(libxxhash libxxhash-dev)
rw_room(metrics
  SOURCES event.c event_file.c histogram.c queue.c relay.c report.c report_text.c selection.c tensorboard.c text.c
          timers.c trace.c
  MODULES jansson libutf8proc libxxhash)
target_sources(rw_metrics PRIVATE cuda/events.c)
