/* Decoding a whole Ogg Opus file with the system's libopus. audio/codecs/plain_opus.py says why. */
#pragma once

#include "common.h"

typedef struct {
    int rate, channels;
    size_t skipped; /* frames that the decoder gives before the first */
    size_t frames;
    Bytes pages; /* of sound */
} OpusInfo;

/* Look for a libopus that decodes to floats, and tell whether there is one. Call it once, before the rest. */
bool find_libopus(void);

/* Take a file only if it is one intact stream of one or two channels, with `frames` frames. */
Status opus_open(Bytes file, uint64_t frames, OpusInfo *info);

/* Decode all frames, with their channels taking turns. After NOT_TAKEN, libsndfile must judge the file. */
Status opus_decode_file(const OpusInfo *info, float *samples);
