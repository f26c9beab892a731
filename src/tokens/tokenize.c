/* Text to a token file. */
#include <rankwise/tokens.h>

#include "tokens/pipeline.h"
#include "tokens/stream.h"

#include <inttypes.h>

static rw_status tokenize(const rwi_request *request, const rw_tokenizer *tokenizer,
                          const char *output_prefix, rwi_token_output *out)
{
    RWI_TRY(rwi_encode_check_flags(tokenizer, request->options.encode_flags));
    RWI_TRY(rwi_token_writer_create(output_prefix, request->options.output_format,
                                    rw_tokenizer_vocab_size(tokenizer), &out->writer));
    for (size_t i = 0; i < request->count; i++)
        RWI_TRY(rwi_token_writer_spare(out->writer, request->sources[i].path));
    RWI_TRY(rwi_pipeline_run(request, tokenizer, out));
    if (out->tally.totals.tokens == 0)
        return rwi_fail(RW_ERR_FORMAT,
                        "there is no text in %s%s (%" PRIu64 " bad lines skipped), so nothing is written",
                        rwi_input_name(request->sources[0].path),
                        request->count > 1 ? " or the other inputs" : "", out->tally.totals.skipped_lines);
    return rwi_token_writer_publish(out->writer);
}

rw_status rw_tokenize(const rw_tokenizer *tokenizer, const char *const *inputs, size_t input_count,
                      const char *output_prefix, const rw_tokenize_options *options,
                      rw_tokenize_report *report)
{
    RWI_REQUIRE(tokenizer);
    RWI_REQUIRE(output_prefix);
    rwi_request request;
    rw_status status = rwi_request_prepare(&request, inputs, input_count, options, report);
    rwi_token_output out = {.tally = {.options = &request.options, .totals = request.totals}};
    if (status == RW_OK)
        status = tokenize(&request, tokenizer, output_prefix, &out);
    rwi_give_report(out.tally.totals, report);
    rwi_token_output_clear(&out);
    rwi_request_clear(&request);
    return status;
}
