# Saves every matrix, data frame and vector of an R file again, in the plain form that gxeflow streams.
function(source, target, stem) {
  deepest <- 10

  from_s4 <- function(x) {
    package <- attr(class(x), "package")
    if (is.null(package) || package == ".GlobalEnv") return(attributes(x)[names(attributes(x)) != "class"])
    if (!requireNamespace(package, quietly = TRUE)) {
      stop("it holds a ", class(x), ", which needs the R package ", package)
    }
    if (length(dim(x)) != 2) return(NULL)
    # The bytes of a class such as SnpMatrix are codes, not counts, and only the class can decode them.
    if (is.raw(x)) methods::as(x, "numeric") else as.matrix(x)
  }

  members <- function(x, name, depth) {
    if (isS4(x) && !is.data.frame(x)) x <- from_s4(x)
    if (is.environment(x)) x <- as.list.environment(x, sorted = TRUE)
    if (is.raw(x) && is.matrix(x) && !is.object(x)) storage.mode(x) <- "integer"
    if (is.data.frame(x) || (is.atomic(x) && length(x))) return(structure(list(x), names = name))
    if (!is.list(x) || depth > deepest) return(list())
    x <- unclass(x)
    labels <- if (is.null(names(x))) seq_along(x) else ifelse(nzchar(names(x)), names(x), seq_along(x))
    do.call(c, lapply(seq_along(x), function(i) members(x[[i]], paste0(name, "$", labels[i]), depth + 1)))
  }

  input <- gzfile(source, "rb")
  is_workspace <- identical(readBin(input, "raw", 2), charToRaw("RD"))
  close(input)
  saved <- new.env()
  if (is_workspace) load(source, saved) else assign(stem, readRDS(source), saved)
  found <- do.call(c, lapply(ls(saved, all.names = !is_workspace), function(name) members(saved[[name]], name, 0)))

  output <- gzfile(target, "wb", compression = 1)
  on.exit(close(output))
  # Version 2 has no compact forms, so R expands those of every package.
  save(list = as.character(names(found)), envir = list2env(as.list(found)), file = output, version = 2)
}
