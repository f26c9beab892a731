rw_require(yaml-0.1 libyaml-dev)
rw_require(jansson libjansson-dev)
rw_module(options
  SOURCES access.c agree.c arguments.c credentials.c document.c json_as_yaml.c names.c number.c paths.c
          render.c stored.c stream.c table.c tree.c value.c words.c
  PACKAGES jansson yaml-0.1)
