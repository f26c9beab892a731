rw_require(jansson libjansson-dev)
rw_require(libutf8proc libutf8proc-dev)
rw_require(libxxhash libxxhash-dev)
rw_room(text
  SOURCES added.c bert_text.c bpe.c bpe_split.c decode.c encode.c load_files.c load_hugging_face.c null.c
          pieces.c roles.c scan.c scan_avx2.c source.c tokenizer.c utf8.c vocab.c wordpiece.c workspace.c
  MODULES jansson libutf8proc)
