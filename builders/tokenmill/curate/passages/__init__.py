"""`dedup --passages`: cut the runs of tokens that occurred earlier. It takes four steps.

A window is a run of `min_tokens` ids inside a document. Its anchor is the half-window in it that
has the least hash, so equal windows have equal anchors. Neighbouring windows share an anchor, and
such a span of them is one entry, where a suffix array would have a dozen.

1. `spans.py` lists the spans of each unit of documents.
2. `anchors.py` groups the spans by anchor, one range of hashes at a time. Where an anchor recurs,
   it says for each window which earlier one has its hash.
3. `claims.py` checks those claims against the ids, and shrinks what they cover to whole lines
   and sentences.
4. `choosing.py` settles which documents have too little left, and makes a choice of it all.

Each of the first three leaves a record for each unit. Time is linear, and no repeat is missed
unless two 32-bit hashes of one anchor's spans collide.
"""
