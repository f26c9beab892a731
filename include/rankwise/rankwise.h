/** @file
 *  The whole of rankwise. Each of these headers can also be included alone. */
#ifndef RANKWISE_RANKWISE_H
#define RANKWISE_RANKWISE_H

#include <rankwise/auto_resume.h>
#include <rankwise/base.h>
#include <rankwise/blend.h>
#include <rankwise/checkpoint.h>
#include <rankwise/comm.h>
#include <rankwise/cuda.h>
#include <rankwise/cuda_digest.h>
#include <rankwise/data.h>
#include <rankwise/data_options.h>
#include <rankwise/diff.h>
#include <rankwise/digest.h>
#include <rankwise/env.h>
#include <rankwise/globals.h>
#include <rankwise/hw.h>
#include <rankwise/inspect.h>
#include <rankwise/job.h>
#include <rankwise/legacy.h>
#include <rankwise/mesh.h>
#include <rankwise/metrics.h>
#include <rankwise/options.h>
#include <rankwise/random.h>
#include <rankwise/run.h>
#include <rankwise/scratch.h>
#include <rankwise/signals.h>
#include <rankwise/text.h>
#include <rankwise/token_dataset.h>
#include <rankwise/tokens.h>
#include <rankwise/tree_sum.h>

#endif
