-- Shows a store of format 4 as `schema-5.sql` would leave it, without copying or changing it.

CREATE TEMP TABLE likelihoods (episode INTEGER PRIMARY KEY, body);
