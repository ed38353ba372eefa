-- Shows a store of format 3 as `schema-4.sql` would leave it, without copying or changing it.

CREATE TEMP VIEW episodes AS SELECT *, NULL AS timings FROM main.episodes;
