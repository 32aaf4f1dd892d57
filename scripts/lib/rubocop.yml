AllCops:
  NewCops: disable
  SuggestExtensions: false
# SQL statements read best on one line.
Layout/LineLength:
  Max: 125
