rw_require(jansson libjansson-dev)
rw_module(data
  SOURCES batch_rule.c blend.c blend_edit.c blend_json.c blend_order.c blend_weights.c calculator.c feistel_avx2.c
          keys.c permutation.c sampler.c schedule.c schedule_text.c stages.c
  PACKAGES jansson)
