rw_require(jansson libjansson-dev)
rw_require(libxxhash libxxhash-dev)
rw_room(checkpoint
  SOURCES checksum.c directory.c export.c inventory.c lease.c manifest.c manifest_read.c manifest_write.c
    plan.c process.c rank_file_read.c rank_file_write.c reader.c region.c resume.c retention.c safetensors.c
    save.c store.c table.c
  MODULES jansson)
