/* Checking an mp3's frames, for the system's libmpg123. audio/codecs/plain_mp3.py says why. */
#pragma once

#include "common.h"

typedef struct {
    int rate, channels;
    bool has_xing;
    Bytes coded;       /* the MPEG frames */
    size_t first_size; /* the bytes of the first of them */
} Mp3Info;

/* Look for a libmpg123, and tell whether there is one. Call it once, before the rest. */
bool find_libmpg123(void);

/* Take a file only if it is plain MPEG frames of one kind between its tags, and has `frames` frames. */
Status mp3_open(Bytes file, uint64_t frames, Mp3Info *info);

/* Decode the first frames, with their channels taking turns. After NOT_TAKEN, the usual decoder must judge.
 */
Status mp3_decode(const Mp3Info *info, float *samples, size_t frames);

/* Tell whether mpg123's samples of one or two channels are quiet enough to lie within 1e-5 of FFmpeg's. */
bool is_quiet_enough(const float *samples, size_t frames, int channels);
