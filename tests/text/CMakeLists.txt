target_link_options(text_memory PRIVATE LINKER:--wrap=malloc,--wrap=calloc,--wrap=realloc)
