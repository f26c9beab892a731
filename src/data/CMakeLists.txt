rw_room(data SOURCES batch_rule.c calculator.c feistel_avx2.c keys.c permutation.c sampler.c schedule.c
                     schedule_text.c stages.c)
