rw_require(libxxhash libxxhash-dev)
rw_require(libutf8proc libutf8proc-dev)
rw_require(zlib zlib1g-dev)
rw_room(tokens SOURCES chunk.c corpus.c json_line.c open.c read.c sniff.c stream.c tokenize.c whole_text.c writer.c
  MODULES libutf8proc zlib)
