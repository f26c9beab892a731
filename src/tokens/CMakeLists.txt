rw_require(jansson libjansson-dev)
rw_require(libxxhash libxxhash-dev)
rw_require(libutf8proc libutf8proc-dev)
rw_require(zlib zlib1g-dev)
rw_require(libzstd libzstd-dev)
rw_require(liblzma liblzma-dev)
rw_require_library(bzip2 libbz2-dev bz2 bzlib.h)
rw_module(tokens
  SOURCES chunk.c chunk_encode.c codec.c corpus.c dataset.c folder.c json_line.c open.c origin.c output.c pipeline.c
    read.c request.c sample.c scan.c sniff.c spool.c stream.c tally.c tokenize.c whole_text.c write.c writer.c
  PACKAGES bzip2 jansson liblzma libutf8proc libzstd zlib)
