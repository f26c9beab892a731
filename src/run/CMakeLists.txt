rw_require(jansson libjansson-dev)
rw_room(run
  SOURCES declarations.c globals.c logging.c progress.c run.c services.c signals.c state.c steps.c stop.c
  MODULES jansson)
rw_add_subdirectories(.)
