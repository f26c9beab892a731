rw_require(jansson libjansson-dev)
rw_require(libutf8proc libutf8proc-dev)
rw_require(libxxhash libxxhash-dev)
rw_require(libpcre2-8 libpcre2-dev)
rw_module(text
  SOURCES added.c bert_text.c bpe.c decode.c encode.c huge_pages.c load_files.c load_hugging_face.c
          load_ranks.c load_stages.c normalize.c null.c patterns.c pieces.c rank_files.c regex.c
          regex_dialect.c roles.c scan.c scan_avx2.c segments.c sentencepiece.c source.c split.c split_masks.c
          tokenizer.c unicode.c utf8.c vocab.c window.c wordpiece.c workspace.c
  PACKAGES jansson libpcre2-8 libutf8proc)
