rw_require(libxxhash libxxhash-dev)
rw_room(random SOURCES key.c)
