redis.call('ZREM', WORKERS, call.worker)
redis.call('ZREM', ALIVE, call.worker)
