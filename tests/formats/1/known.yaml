muster: 1
failures:
  - {name: empty, verdict: unwritten, reason: not written yet, expires: 2999-12-31}
