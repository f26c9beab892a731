rw_require(yaml-0.1 libyaml-dev)
rw_require(libutf8proc libutf8proc-dev)
rw_room(options
  SOURCES access.c agree.c arguments.c document.c json_as_yaml.c names.c number.c render.c stored.c stream.c
          table.c value.c
  MODULES yaml-0.1 libutf8proc)
