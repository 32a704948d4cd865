// What a batch of queries reports to the host: see Counters in exact/batch.py.
#pragma once

enum Counter { PAIRS, UNFINISHED, DEFERRED, INVALID_QUERIES };
