# Written by `python -m grafana.generate`. Thresholds are in generate/thresholds.py.
groups:
- name: prefixcache
  rules:
  - record: prefixcache:calls:window
    expr: |-
      sum by (job, gen_ai_request_model, prefixcache_outcome, prefixcache_pattern) (
        max_over_time(prefixcache_turns_total{prefixcache_batch="", prefixcache_outcome!=""}[15m])
          < increase(prefixcache_turns_total{prefixcache_batch="", prefixcache_outcome!=""}[15m])
          unless resets(prefixcache_turns_total{prefixcache_batch="", prefixcache_outcome!=""}[15m]) > 0
        or increase(prefixcache_turns_total{prefixcache_batch="", prefixcache_outcome!=""}[15m])
      )
  - record: prefixcache:input_tokens:window
    expr: |-
      sum by (job, gen_ai_request_model, prefixcache_outcome, prefixcache_token_type, prefixcache_turn_bucket) (
        max_over_time(prefixcache_tokens_total{prefixcache_batch="", prefixcache_outcome!="", prefixcache_outcome!="unreported", prefixcache_token_type!="output"}[15m])
          < increase(prefixcache_tokens_total{prefixcache_batch="", prefixcache_outcome!="", prefixcache_outcome!="unreported", prefixcache_token_type!="output"}[15m])
          unless resets(prefixcache_tokens_total{prefixcache_batch="", prefixcache_outcome!="", prefixcache_outcome!="unreported", prefixcache_token_type!="output"}[15m]) > 0
        or increase(prefixcache_tokens_total{prefixcache_batch="", prefixcache_outcome!="", prefixcache_outcome!="unreported", prefixcache_token_type!="output"}[15m])
      )
  - record: prefixcache:missed_tokens:window
    expr: |-
      sum by (job, gen_ai_request_model, prefixcache_miss_cause) (
        max_over_time(prefixcache_tokens_missed_total[15m])
          < increase(prefixcache_tokens_missed_total[15m])
          unless resets(prefixcache_tokens_missed_total[15m]) > 0
        or increase(prefixcache_tokens_missed_total[15m])
      )
  - record: prefixcache:continuing_calls:window
    expr: |-
      sum by (job, gen_ai_request_model, prefixcache_basis, prefixcache_reach, prefixcache_turn_bucket) (
        max_over_time(prefixcache_turns_continuing_total[15m])
          < increase(prefixcache_turns_continuing_total[15m])
          unless resets(prefixcache_turns_continuing_total[15m]) > 0
        or increase(prefixcache_turns_continuing_total[15m])
      )
  - record: prefixcache:scattered_calls:window
    expr: |-
      sum by (job, gen_ai_request_model) (prefixcache:continuing_calls:window{prefixcache_turn_bucket=~"004|008|016|032|064|128"}) >= 20
      and sum by (job, gen_ai_request_model) (prefixcache:continuing_calls:window{prefixcache_turn_bucket=~"004|008|016|032|064|128", prefixcache_basis!="turn"}) / sum by (job, gen_ai_request_model) (prefixcache:continuing_calls:window{prefixcache_turn_bucket=~"004|008|016|032|064|128"}) >= 0.25
  - record: prefixcache:scattered_miss_share:window
    expr: |-
      (
        sum by (job, gen_ai_request_model) (prefixcache:continuing_calls:window{prefixcache_turn_bucket=~"004|008|016|032|064|128", prefixcache_reach!="all"})
        or 0 * prefixcache:scattered_calls:window
      )
      / (prefixcache:scattered_calls:window > 0)
  - record: prefixcache:estimated_pattern:window
    expr: |-
      label_replace(prefixcache:scattered_miss_share:window >= 0.65 and (
        (
          sum by (job, gen_ai_request_model) (prefixcache:continuing_calls:window{prefixcache_reach="none", prefixcache_turn_bucket=~"001|002|004"})
          or 0 * sum by (job, gen_ai_request_model) (prefixcache:continuing_calls:window{prefixcache_reach!="all", prefixcache_turn_bucket=~"001|002|004"})
        )
        / (sum by (job, gen_ai_request_model) (prefixcache:continuing_calls:window{prefixcache_reach!="all", prefixcache_turn_bucket=~"001|002|004"}) > 0)
        or (
          sum by (job, gen_ai_request_model) (prefixcache:continuing_calls:window{prefixcache_reach="none"})
          or 0 * sum by (job, gen_ai_request_model) (prefixcache:continuing_calls:window{prefixcache_reach!="all"})
        )
        / (sum by (job, gen_ai_request_model) (prefixcache:continuing_calls:window{prefixcache_reach!="all"}) > 0)
      ) > 0.5, "prefixcache_pattern", "flat_zero", "", "")
      or on (job, gen_ai_request_model) label_replace(prefixcache:scattered_miss_share:window >= 0.65, "prefixcache_pattern", "steady_decline", "", "")
      or on (job, gen_ai_request_model) label_replace((prefixcache:scattered_miss_share:window >= 0.25
        or prefixcache:scattered_miss_share:window and sum by (job, gen_ai_request_model) (prefixcache:continuing_calls:window{prefixcache_turn_bucket=~"004|008|016|032|064|128", prefixcache_reach=~"head|none"}) / prefixcache:scattered_calls:window >= 0.15)
      and sum by (job, gen_ai_request_model) (prefixcache:continuing_calls:window{prefixcache_turn_bucket=~"004|008|016|032|064|128", prefixcache_reach!="all"}) >= 5, "prefixcache_pattern", "sawtooth", "", "")
      or on (job, gen_ai_request_model) label_replace(prefixcache:scattered_miss_share:window, "prefixcache_pattern", "healthy", "", "")
  - record: prefixcache:pattern_share:window
    expr: |-
      sum by (job, gen_ai_request_model, prefixcache_pattern) (prefixcache:calls:window{prefixcache_outcome!="unreported", prefixcache_pattern=~"healthy|flat_zero|sawtooth|steady_decline"})
      / on (job, gen_ai_request_model) group_left ()
      (sum by (job, gen_ai_request_model) (prefixcache:calls:window{prefixcache_outcome!="unreported", prefixcache_pattern=~"healthy|flat_zero|sawtooth|steady_decline"}) >= 20)
  - record: prefixcache:verdict
    expr: |-
      group by (job, gen_ai_request_model, prefixcache_pattern) (
        prefixcache:estimated_pattern:window
        or on (job, gen_ai_request_model)
        topk by (job, gen_ai_request_model) (1, prefixcache:pattern_share:window{prefixcache_pattern=~"flat_zero|sawtooth|steady_decline"})
        and on (job, gen_ai_request_model) sum by (job, gen_ai_request_model) (prefixcache:pattern_share:window{prefixcache_pattern=~"flat_zero|sawtooth|steady_decline"}) >= 0.25
        or on (job, gen_ai_request_model)
        label_replace(sum by (job, gen_ai_request_model) (prefixcache:pattern_share:window), "prefixcache_pattern", "healthy", "", "")
      )
  - record: prefixcache:warm_calls:window
    expr: sum by (job, gen_ai_request_model) (prefixcache:calls:window{prefixcache_outcome=~"hit|miss"})
  - record: prefixcache:warm_input_tokens:window
    expr: sum by (job, gen_ai_request_model, prefixcache_turn_bucket) (prefixcache:input_tokens:window{prefixcache_outcome=~"hit|miss"})
  - record: prefixcache:warm_read_tokens:window
    expr: |-
      sum by (job, gen_ai_request_model, prefixcache_turn_bucket) (prefixcache:input_tokens:window{prefixcache_outcome=~"hit|miss", prefixcache_token_type="cache_read"})
      or 0 * prefixcache:warm_input_tokens:window
  - record: prefixcache:warm_hit_ratio:baseline
    expr: |-
      sum_over_time(prefixcache:warm_read_tokens:window[6h] offset 15m)
      / (sum_over_time(prefixcache:warm_input_tokens:window[6h] offset 15m) > 0)
      and on (job, gen_ai_request_model) max_over_time(prefixcache:warm_calls:window[6h] offset 15m) >= 20
  - record: prefixcache:version_warm_input_tokens:window
    expr: |-
      sum by (job, gen_ai_request_model, service_version, prefixcache_turn_bucket, prefixcache_token_type) (
        max_over_time(prefixcache_tokens_total{prefixcache_batch="", prefixcache_outcome=~"hit|miss", prefixcache_token_type!="output"}[15m])
          < increase(prefixcache_tokens_total{prefixcache_batch="", prefixcache_outcome=~"hit|miss", prefixcache_token_type!="output"}[15m])
          unless resets(prefixcache_tokens_total{prefixcache_batch="", prefixcache_outcome=~"hit|miss", prefixcache_token_type!="output"}[15m]) > 0
        or increase(prefixcache_tokens_total{prefixcache_batch="", prefixcache_outcome=~"hit|miss", prefixcache_token_type!="output"}[15m])
      )
  - record: prefixcache:version_shortfall_tokens:window
    expr: |-
      sum by (job, gen_ai_request_model, service_version) (
        sum by (job, gen_ai_request_model, service_version, prefixcache_turn_bucket) (prefixcache:version_warm_input_tokens:window)
        * ignoring (service_version) group_left () prefixcache:warm_hit_ratio:baseline
        - (
          sum by (job, gen_ai_request_model, service_version, prefixcache_turn_bucket) (prefixcache:version_warm_input_tokens:window{prefixcache_token_type="cache_read"})
          or 0 * sum by (job, gen_ai_request_model, service_version, prefixcache_turn_bucket) (prefixcache:version_warm_input_tokens:window)
        )
      )
  - record: prefixcache:early_ttft_seconds_bucket:window
    expr: sum by (job, gen_ai_request_model, le) (increase(prefixcache_ttft_seconds_bucket{prefixcache_turn_bucket=~"001|002"}[15m]))
  - record: prefixcache:late_ttft_seconds_bucket:window
    expr: sum by (job, gen_ai_request_model, le) (increase(prefixcache_ttft_seconds_bucket{prefixcache_turn_bucket=~"008|016|032|064|128"}[15m]))
  - record: prefixcache:early_ttft_seconds:median
    expr: |-
      histogram_quantile(0.5, prefixcache:early_ttft_seconds_bucket:window)
      and on (job, gen_ai_request_model) prefixcache:early_ttft_seconds_bucket:window{le="+Inf"} >= 3
      or histogram_quantile(0.5, sum_over_time(prefixcache:early_ttft_seconds_bucket:window[6h]))
      and on (job, gen_ai_request_model) max_over_time(prefixcache:early_ttft_seconds_bucket:window{le="+Inf"}[6h]) >= 3
  - record: prefixcache:late_ttft_seconds:median
    expr: |-
      histogram_quantile(0.5, prefixcache:late_ttft_seconds_bucket:window)
      and on (job, gen_ai_request_model) prefixcache:late_ttft_seconds_bucket:window{le="+Inf"} >= 20
  - alert: PrefixCacheFlatZero
    expr: |-
      sum by (job, gen_ai_request_model) (prefixcache:pattern_share:window{prefixcache_pattern="flat_zero"}) >= 0.25
      unless prefixcache:scattered_calls:window
      or sum by (job, gen_ai_request_model) (prefixcache:estimated_pattern:window{prefixcache_pattern="flat_zero"})
    for: 5m
    labels:
      severity: warning
    annotations:
      summary: '{{ $labels.job }} on {{ $labels.gen_ai_request_model }}: sessions read almost nothing from the cache'
      description: '{{ if printf "prefixcache:scattered_calls:window{job=%q, gen_ai_request_model=%q}" $labels.job $labels.gen_ai_request_model | query }}{{ $value | humanizePercentage }} of continuing calls miss, as in sessions that read almost nothing from the cache. This is an estimate, since no process sees whole sessions.{{ else }}{{ $value | humanizePercentage }} of judged calls are in sessions that read almost nothing from the cache.{{ end }}{{ with printf "topk(1, prefixcache:missed_tokens:window{job=%q, gen_ai_request_model=%q} > 0)" $labels.job $labels.gen_ai_request_model | query }}{{ with . | first | label "prefixcache_miss_cause" }} Leading cause: {{ . }}.{{ end }}{{ end }}'
      runbook_url: docs/alerts.md#prefixcacheflatzero
  - alert: PrefixCacheSawtooth
    expr: |-
      sum by (job, gen_ai_request_model) (prefixcache:pattern_share:window{prefixcache_pattern="sawtooth"}) >= 0.25
      unless prefixcache:scattered_calls:window
      or sum by (job, gen_ai_request_model) (prefixcache:estimated_pattern:window{prefixcache_pattern="sawtooth"} and prefixcache:estimated_pattern:window{prefixcache_pattern="sawtooth"} offset 15m)
    for: 5m
    labels:
      severity: warning
    annotations:
      summary: '{{ $labels.job }} on {{ $labels.gen_ai_request_model }}: sessions keep losing the cache and regaining it'
      description: '{{ if printf "prefixcache:scattered_calls:window{job=%q, gen_ai_request_model=%q}" $labels.job $labels.gen_ai_request_model | query }}{{ $value | humanizePercentage }} of continuing calls miss, as in sessions that keep losing the cache and regaining it. This is an estimate, since no process sees whole sessions.{{ else }}{{ $value | humanizePercentage }} of judged calls are in sessions that keep losing the cache and regaining it.{{ end }}{{ with printf "topk(1, prefixcache:missed_tokens:window{job=%q, gen_ai_request_model=%q} > 0)" $labels.job $labels.gen_ai_request_model | query }}{{ with . | first | label "prefixcache_miss_cause" }} Leading cause: {{ . }}.{{ end }}{{ end }}'
      runbook_url: docs/alerts.md#prefixcachesawtooth
  - alert: PrefixCacheSteadyDecline
    expr: |-
      sum by (job, gen_ai_request_model) (prefixcache:pattern_share:window{prefixcache_pattern="steady_decline"}) >= 0.25
      unless prefixcache:scattered_calls:window
      or sum by (job, gen_ai_request_model) (prefixcache:estimated_pattern:window{prefixcache_pattern="steady_decline"})
    for: 5m
    labels:
      severity: warning
    annotations:
      summary: '{{ $labels.job }} on {{ $labels.gen_ai_request_model }}: sessions read the same few tokens while the prompt grows'
      description: '{{ if printf "prefixcache:scattered_calls:window{job=%q, gen_ai_request_model=%q}" $labels.job $labels.gen_ai_request_model | query }}{{ $value | humanizePercentage }} of continuing calls miss, as in sessions that read the same few tokens while the prompt grows. This is an estimate, since no process sees whole sessions.{{ else }}{{ $value | humanizePercentage }} of judged calls are in sessions that read the same few tokens while the prompt grows.{{ end }}{{ with printf "topk(1, prefixcache:missed_tokens:window{job=%q, gen_ai_request_model=%q} > 0)" $labels.job $labels.gen_ai_request_model | query }}{{ with . | first | label "prefixcache_miss_cause" }} Leading cause: {{ . }}.{{ end }}{{ end }}'
      runbook_url: docs/alerts.md#prefixcachesteadydecline
  - alert: PrefixCacheHitRatioRegression
    expr: |-
      sum by (job, gen_ai_request_model) (prefixcache:warm_hit_ratio:baseline * prefixcache:warm_input_tokens:window - prefixcache:warm_read_tokens:window)
      / sum by (job, gen_ai_request_model) (prefixcache:warm_input_tokens:window and prefixcache:warm_hit_ratio:baseline) >= 0.15
      and on (job, gen_ai_request_model) prefixcache:warm_calls:window >= 20
    for: 20m
    labels:
      severity: warning
    annotations:
      summary: '{{ $labels.job }} on {{ $labels.gen_ai_request_model }}: the hit ratio has fallen'
      description: '{{ $value | humanizePercentage }} of input has gone from cached to uncached, compared with the 6h before.{{ with printf "topk(1, prefixcache:version_shortfall_tokens:window{job=%q, gen_ai_request_model=%q} > 0)" $labels.job $labels.gen_ai_request_model | query }}{{ with . | first | label "service_version" }} Version: {{ . }}.{{ end }}{{ end }}{{ with printf "topk(1, prefixcache:missed_tokens:window{job=%q, gen_ai_request_model=%q} > 0)" $labels.job $labels.gen_ai_request_model | query }}{{ with . | first | label "prefixcache_miss_cause" }} Leading cause: {{ . }}.{{ end }}{{ end }}'
      runbook_url: docs/alerts.md#prefixcachehitratioregression
  - alert: PrefixCacheTTFTCreep
    expr: |-
      prefixcache:late_ttft_seconds:median / prefixcache:early_ttft_seconds:median >= 1.5
      and on (job, gen_ai_request_model) prefixcache:late_ttft_seconds:median - prefixcache:early_ttft_seconds:median >= 0.2
      and on (job, gen_ai_request_model) (
        sum by (job, gen_ai_request_model) (prefixcache:input_tokens:window{prefixcache_turn_bucket=~"008|016|032|064|128", prefixcache_token_type="cache_read"})
        or 0 * sum by (job, gen_ai_request_model) (prefixcache:input_tokens:window{prefixcache_turn_bucket=~"008|016|032|064|128"})
      )
      / (sum by (job, gen_ai_request_model) (prefixcache:input_tokens:window{prefixcache_turn_bucket=~"008|016|032|064|128"}) > 0) < 0.5
    for: 5m
    labels:
      severity: warning
    annotations:
      summary: '{{ $labels.job }} on {{ $labels.gen_ai_request_model }}: sessions slow down as they grow'
      description: 'Late turns wait {{ $value | printf "%.1f" }} times as long for the first token as early ones, and read little from the cache.{{ with printf "topk(1, prefixcache:missed_tokens:window{job=%q, gen_ai_request_model=%q} > 0)" $labels.job $labels.gen_ai_request_model | query }}{{ with . | first | label "prefixcache_miss_cause" }} Leading cause: {{ . }}.{{ end }}{{ end }}'
      runbook_url: docs/alerts.md#prefixcachettftcreep
  - alert: PrefixCacheMissedTokens
    expr: |-
      sum by (job, gen_ai_request_model) (prefixcache:missed_tokens:window)
      / (sum by (job, gen_ai_request_model) (prefixcache:input_tokens:window) > 0) >= 0.2
      and on (job, gen_ai_request_model) sum by (job, gen_ai_request_model) (prefixcache:calls:window{prefixcache_outcome="miss"}) >= 5
      and on (job, gen_ai_request_model) sum by (job, gen_ai_request_model) (prefixcache:calls:window{prefixcache_outcome!="unreported"}) >= 20
    for: 20m
    labels:
      severity: warning
    annotations:
      summary: '{{ $labels.job }} on {{ $labels.gen_ai_request_model }}: reusable tokens are not being read from the cache'
      description: '{{ $value | humanizePercentage }} of input could have been read from the cache and was not.{{ with printf "topk(1, prefixcache:missed_tokens:window{job=%q, gen_ai_request_model=%q} > 0)" $labels.job $labels.gen_ai_request_model | query }}{{ with . | first | label "prefixcache_miss_cause" }} Leading cause: {{ . }}.{{ end }}{{ end }}'
      runbook_url: docs/alerts.md#prefixcachemissedtokens
  - alert: PrefixCacheWritesNeverRead
    expr: |-
      (
        sum by (job, gen_ai_request_model) (prefixcache:input_tokens:window{prefixcache_token_type="cache_read"})
        or 0 * sum by (job, gen_ai_request_model) (prefixcache:input_tokens:window{prefixcache_token_type="cache_creation"})
      )
      / (sum by (job, gen_ai_request_model) (prefixcache:input_tokens:window{prefixcache_token_type="cache_creation"}) >= 50000) < 0.1
      and on (job, gen_ai_request_model) sum by (job, gen_ai_request_model) (prefixcache:calls:window{prefixcache_outcome!="unreported"}) >= 20
    for: 20m
    labels:
      severity: warning
    annotations:
      summary: '{{ $labels.job }} on {{ $labels.gen_ai_request_model }}: cache writes are paid for and not read'
      description: 'Cache reads come to {{ $value | humanizePercentage }} of cache writes.{{ with printf "topk(1, prefixcache:missed_tokens:window{job=%q, gen_ai_request_model=%q} > 0)" $labels.job $labels.gen_ai_request_model | query }}{{ with . | first | label "prefixcache_miss_cause" }} Leading cause: {{ . }}.{{ end }}{{ end }}'
      runbook_url: docs/alerts.md#prefixcachewritesneverread
  - alert: PrefixCacheUsageUnreported
    expr: |-
      sum by (job, gen_ai_request_model) (prefixcache:calls:window{prefixcache_outcome="unreported"})
      / (sum by (job, gen_ai_request_model) (prefixcache:calls:window) >= 20) >= 0.25
    for: 5m
    labels:
      severity: info
    annotations:
      summary: '{{ $labels.job }} on {{ $labels.gen_ai_request_model }}: replies carry no cache counts'
      description: '{{ $value | humanizePercentage }} of calls have no cache counts, so no other alert can see them.'
      runbook_url: docs/alerts.md#prefixcacheusageunreported
