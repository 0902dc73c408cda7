# Shared by the scripts in this folder. Each one, run from here as `Rscript topic.R`, writes R's answers
# to topic.json, with the versions that gave them.
invisible(Sys.setlocale("LC_COLLATE", "C"))

bundled <- function(name) read.csv(file.path("../../gamlite/datasets", paste0(name, ".csv.gz")), stringsAsFactors = TRUE)
simulated <- function() read.csv("simulated.csv", stringsAsFactors = TRUE)

write_answers <- function(topic, answers, packages = character()) {
  versions <- sapply(c("base", packages), function(name) as.character(packageVersion(name)), simplify = FALSE)
  entries <- vapply(c(list(versions = versions), answers), function(value) {
    as.character(jsonlite::toJSON(value, auto_unbox = TRUE, digits = I(12), na = "null", matrix = "rowmajor"))
  }, "")
  keys <- vapply(names(entries), function(name) as.character(jsonlite::toJSON(name, auto_unbox = TRUE)), "")
  writeLines(c("{", paste0(keys, ": ", entries, collapse = ",\n"), "}"), paste0(topic, ".json"))
}
