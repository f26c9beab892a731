rw_room(mesh SOURCES cursor.c elements.c grid.c groups.c megatron.c placement.c shard.c)
