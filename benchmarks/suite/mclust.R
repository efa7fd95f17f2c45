# Prints the seconds that mclust takes. Arguments: a file of doubles, n, d, k, the model, the work.
suppressMessages(library(mclust))
given <- commandArgs(TRUE)
n <- as.integer(given[2]); d <- as.integer(given[3]); k <- as.integer(given[4])
x <- matrix(readBin(given[1], "double", n * d), n, byrow = TRUE)
model <- if (d > 1) given[5] else if (given[5] == "EEE") "E" else "V"

seconds <- function(work, repeats = 2) {
  once <- function() { start <- Sys.time(); work(); as.numeric(Sys.time() - start, units = "secs") }
  min(replicate(repeats, once()))
}
partition <- function(k) unmap(suppressWarnings(kmeans(x, k, iter.max = 3))$cluster)
restarts <- function(k) {
  for (start in 1:10) me(x, model, partition(k), control = emControl(tol = 1e-6))
}
per_pass <- function() {
  z <- partition(k)
  # It may stop before its limit, so count the passes that it made.
  run <- function(limit) me(x, model, z, control = emControl(tol = 0, itmax = limit))
  limit <- 1 + max(2, min(500, 1e7 %/% (n * d * k)))
  made <- abs(attr(run(limit), "info")[[1]])
  if (made < 3) return(Inf)
  repeats <- if (n * made < 1e5) 30 else 2
  (seconds(\() run(limit), repeats) - seconds(\() run(1), repeats)) / (made - 1)
}
set.seed(0)
cat(switch(given[6],
  pass = per_pass(),
  fit = seconds(\() restarts(k)),
  select = seconds(\() for (size in 1:k) restarts(size))
))
