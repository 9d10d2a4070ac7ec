# What text adds for new items: AttributeCosine without it, with TF-IDF, and with a pretrained encoder.
protocol: cold-items
models:
  Cosine-none: &cosine {model: AttributeCosine, idf_exponent: 1.0, text_columns: []}
  Cosine-tfidf: {<<: *cosine, text_columns: [title]}
  Cosine-MiniLM: {<<: *cosine, text_columns: [title], text_encoder: sentence-transformers/all-MiniLM-L6-v2}
