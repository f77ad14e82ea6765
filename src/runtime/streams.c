#include "runtime/streams.h"

static pumice_status create(struct chip *chip, void **handle)
{
    TRY(chip->ops->stream_create(chip, handle));
    budget_count(1, 0);
    return PUMICE_OK;
}

static pumice_status destroy(struct chip *chip, void *handle)
{
    budget_count(-1, 0);
    return chip->ops->stream_destroy(chip, handle);
}

pumice_status streams_open(struct streams *streams, struct chip *chip, int devices)
{
    int limit;
    TRY(budget_join(devices, &limit));
    pumice_status status = create(chip, &streams->service);
    if (status != PUMICE_OK) {
        budget_leave(limit);
        return status;
    }
    budget_count(1, 0); /* the default stream, which HIP makes unasked */
    streams->limit = limit;
    return PUMICE_OK;
}

pumice_status streams_close(struct streams *streams, struct chip *chip)
{
    pumice_status status = destroy(chip, streams->service);
    budget_count(-1, 0);
    budget_leave(streams->limit);
    streams->limit = 0;
    return status;
}

pumice_status stream_take(struct streams *streams, struct chip *chip, struct stream **stream)
{
    struct stream *quietest = &streams->all[0];
    for (int i = 1; i < streams->limit; i++)
        if (streams->all[i].queues < quietest->queues)
            quietest = &streams->all[i];
    if (!quietest->queues)
        TRY(create(chip, &quietest->handle));
    quietest->queues++;
    *stream = quietest;
    return PUMICE_OK;
}

pumice_status stream_release(struct stream *stream, struct chip *chip)
{
    if (--stream->queues)
        return PUMICE_OK;
    ring_close(&stream->ring);
    return destroy(chip, stream->handle);
}
