target_sources(weir PRIVATE
  backlog.cpp
  broadcast.cpp
  demand.cpp
  dispatcher.cpp
  label_index.cpp
  partition.cpp
  ranking.cpp
  scoped.cpp)
