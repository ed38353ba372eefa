-- Shows a store of format 5 as `schema-6.sql` would leave it, without copying or changing it.

CREATE TEMP TABLE tunings (key, finished, verdict);
