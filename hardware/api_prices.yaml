# USD per million tokens. Peak is 01:00-04:00 and 06:00-10:00 UTC, Monday to Friday.
model: deepseek-v4.1-flash
date: "2026-09-10"
source: api-docs.deepseek.com (model deepseek-flash), as quoted in BerriAI/litellm#37255 and LiveBench/LiveBench#539
peak_days: [0, 1, 2, 3, 4]
peak_hours_utc: [1, 2, 3, 6, 7, 8, 9]
peak: {cache_hit: 0.006, cache_miss: 0.30, output: 1.20}
off_peak: {cache_hit: 0.003, cache_miss: 0.15, output: 0.60}
