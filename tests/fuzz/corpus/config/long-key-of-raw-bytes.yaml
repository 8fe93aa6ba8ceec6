configList:
- rfigList:
- r(sourceName: a
  rdmaHcaMtrueax: 6
- qelector: {deviceId: 1}
  -vars좋좋좋좋좋좋좋좋jjjjjjjjjjjjjjj좋(sourceName: a
  rdmaHcaMt""""""""""""""""""""""""""""""""""""""""""""""""""""""""""""""""""""""""""""""""""""""""""좋좋좋좋좋좋좋좋좋좋좋좋좋s좋좋좋좋좋좋: 2
