rw_require(jansson libjansson-dev)
rw_require(libxxhash libxxhash-dev)
rw_module(checkpoint
  SOURCES async_save.c checksum.c commit.c directory.c divergence.c export.c export_names.c fresh_start.c
    inventory.c lease.c load.c manifest.c manifest_read.c manifest_write.c nonfinite.c parts.c plan.c probe.c
    process.c rank_file_read.c rank_file_write.c read_plan.c reader.c region.c resume.c retention.c
    safetensors.c save.c snapshot.c staging.c step_index.c store.c table.c tags.c tally.c
  PACKAGES jansson)
target_sources(rw_checkpoint PRIVATE cuda/staging.c)
