target_link_options(text_memory PRIVATE LINKER:--wrap=malloc,--wrap=calloc,--wrap=realloc)
target_link_libraries(text_corpus PRIVATE PkgConfig::bzip2 PkgConfig::liblzma PkgConfig::libzstd PkgConfig::zlib)
