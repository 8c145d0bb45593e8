# The built-in data sets. None has a license to redistribute it, so each is downloaded.
#
# Under `files`, a key is the file's relative path in the cache and in a mirror. A source that archives the
# same table differently is accepted if the table inside has `content_sha256` (default: `sha256`).
# Under `sets`, `member` is a file in an archive, and `columns` count from 1. A set with `test` is a
# published split. Only a file with one of the checksums here can be `pickled`.

files:
  filmtrust/filmtrust.zip:
    sha256: de4a55cb4ae26f663d88e9ad1ba1fae2d0d6d7a7499e37dc5245bab470c2d13c
    urls:
      - https://guoguibing.github.io/librec/datasets/filmtrust.zip
      - https://raw.githubusercontent.com/guoguibing/guoguibing.github.io/ef318698918b3bcb5b299074ce6e18eef564ceff/librec/datasets/filmtrust.zip
  ciao/rating.mat:
    sha256: aa793568686285a93286ba9e56954fcce347370ad2e58c785760362ab12d2c2c
    urls:
      - https://raw.githubusercontent.com/MEICRS/GDSRec/9108d8d433a5266544facd23aeee2af70abdb994/datasets/Ciao/rating.mat
      - https://www.cse.msu.edu/~tangjili/datasetcode/ciao.zip
  ciao/trustnetwork.mat:
    sha256: 0a8963ed22e6b534ce8d14e478f54ce0af6f5a3440a67ed5a35e62486580ce3a
    urls:
      - https://raw.githubusercontent.com/MEICRS/GDSRec/9108d8d433a5266544facd23aeee2af70abdb994/datasets/Ciao/trustnetwork.mat
      - https://www.cse.msu.edu/~tangjili/datasetcode/ciao.zip
  ciao/rating_with_timestamp.mat:
    sha256: 488e9aa5f60e6a52a972795b6402f922fc0d9d273152f4d124a5c5bdefb86a71
    urls:
      - https://raw.githubusercontent.com/shashankg7/trust-aware-reco-sys/4981940c221e939e5a70bc9daa3c0edb15578531/data/ciao/rating_with_timestamp.mat
  epinions/ratings_data.txt.bz2:
    sha256: 7ab4ed8c38bddf4a197f9ab60c71ce4b60264e91e2c98644fc129ac1cdff0176
    content_sha256: 6da14f79369cf882911a271efd5f4575bc4292d0497ccf3190b6421a6d198e42
    urls:
      - https://raw.githubusercontent.com/DaveYuan/recommendersystem/fa9fa1fc15b43b892fda9a7225ffbb5ab0cca3c2/0dataset/epinion-datadet/ratings_data.txt.bz2
      - https://static.preferred.ai/cornac/datasets/epinions/ratings_data.zip
  epinions/trust_data.txt.bz2:
    sha256: c31e4eaaf36ee6c9344372b362126ff289d90866b16344425d645332b8e57599
    content_sha256: 7562075fdcc27d04cd1d88d592e04f4fa57e5d7043246187789d0ccc3e1985f0
    urls:
      - https://raw.githubusercontent.com/DaveYuan/recommendersystem/fa9fa1fc15b43b892fda9a7225ffbb5ab0cca3c2/0dataset/epinion-datadet/trust_data.txt.bz2
      - https://static.preferred.ai/cornac/datasets/epinions/trust_data.zip
  douban/douban.zip:
    sha256: 26e6e5a6c72027b720c4c5dcdb4e615e2f2279248fcfe84f8d908393c7f094ec
    urls:
      - https://raw.githubusercontent.com/ahpudm/AHIRM/24b3b3775dbf4c29da273124b4262192599c7c6e/douban.zip
  epinions-timed/epinions_rating_with_timestamp.mat:
    sha256: a92e055b71b2e6ca70875979af79b90ef23360f4573204cade9a381ac1958509
    urls:
      - https://raw.githubusercontent.com/vinhqdang/trust_predict_ciao_epinions/cda9a716c5478c66f9660cdb39a04a0f0b5de869/code/epinions_rating_with_timestamp.mat
  epinions-timed/epinion_trust_with_timestamp.mat:
    sha256: ec7f46784b8f03fa3c1cadea85e0f3991af5aec8629e7124fdd03dfedd5f6ace
    urls:
      - https://raw.githubusercontent.com/vinhqdang/trust_predict_ciao_epinions/cda9a716c5478c66f9660cdb39a04a0f0b5de869/code/epinion_trust_with_timestamp.mat
  gbsr-douban-book/traindata.npy:
    sha256: c4701fcfb90dda2cfae75c77538876851cae0fea2fa8da3d8633305596922fd7
    pickled: true
    urls:
      - https://raw.githubusercontent.com/yimutianyang/KDD24-GBSR/881d712313f6b5536dfdb67554675b060f68a618/datasets/douban_book/traindata.npy
  gbsr-douban-book/testdata.npy:
    sha256: 4056828d497af65a136dbfe6649b598b7eb244c9c20af4e109f90d9aade114ce
    pickled: true
    urls:
      - https://raw.githubusercontent.com/yimutianyang/KDD24-GBSR/881d712313f6b5536dfdb67554675b060f68a618/datasets/douban_book/testdata.npy
  gbsr-douban-book/user_users_d.npy:
    sha256: 60a79fb08517af072f1fd98d9a6f15c1d8662ee15fb85ee86ff90437ed18043f
    pickled: true
    urls:
      - https://raw.githubusercontent.com/yimutianyang/KDD24-GBSR/881d712313f6b5536dfdb67554675b060f68a618/datasets/douban_book/user_users_d.npy
  gbsr-epinions/traindata.npy:
    sha256: 9926f71994a4e2be59c13ec3befd9a29ff132b43a959b17a79da9ef9678ba1ff
    pickled: true
    urls:
      - https://raw.githubusercontent.com/yimutianyang/KDD24-GBSR/881d712313f6b5536dfdb67554675b060f68a618/datasets/epinions/traindata.npy
  gbsr-epinions/testdata.npy:
    sha256: d10c79c56d56c7790dc17133245c4c14ed1cd5b96dab018c83aa5436fda1d953
    pickled: true
    urls:
      - https://raw.githubusercontent.com/yimutianyang/KDD24-GBSR/881d712313f6b5536dfdb67554675b060f68a618/datasets/epinions/testdata.npy
  gbsr-epinions/user_users_d.npy:
    sha256: ca14fe504e9fc9f32d9b3ceb130c7d265f4fb1d366346698ccd7d8aecb459d17
    pickled: true
    urls:
      - https://raw.githubusercontent.com/yimutianyang/KDD24-GBSR/881d712313f6b5536dfdb67554675b060f68a618/datasets/epinions/user_users_d.npy
  gbsr-yelp/traindata.npy:
    sha256: cf55abb8a45b2d84c47f0196fbde815f6d3e47adab48b2d28fe91ec86a9b491a
    pickled: true
    urls:
      - https://raw.githubusercontent.com/yimutianyang/KDD24-GBSR/881d712313f6b5536dfdb67554675b060f68a618/datasets/yelp/traindata.npy
  gbsr-yelp/testdata.npy:
    sha256: 0ae9386b181e3e7f4889aba6ef6af8a0808dc962a576ae960c592820ebfe6da4
    pickled: true
    urls:
      - https://raw.githubusercontent.com/yimutianyang/KDD24-GBSR/881d712313f6b5536dfdb67554675b060f68a618/datasets/yelp/testdata.npy
  gbsr-yelp/user_users_d.npy:
    sha256: 5530276500bfea6f232a6d63c0c4d2cf013233ae2a7820699fc5e6e3a8db2930
    pickled: true
    urls:
      - https://raw.githubusercontent.com/yimutianyang/KDD24-GBSR/881d712313f6b5536dfdb67554675b060f68a618/datasets/yelp/user_users_d.npy

sets:
  filmtrust:
    ratings: {file: filmtrust/filmtrust.zip, member: ratings.txt}
    links: {file: filmtrust/filmtrust.zip, member: trust.txt}
  ciao:
    ratings: {file: ciao/rating.mat, member: rating.mat, columns: {user: 1, item: 2, rating: 4}}
    links: {file: ciao/trustnetwork.mat, member: trustnetwork.mat}
    unrated: 0
    category_column: 3
  ciao-timed:
    ratings: {file: ciao/rating_with_timestamp.mat, columns: {user: 1, item: 2, rating: 4, time: 6}}
    links: {file: ciao/trustnetwork.mat, member: trustnetwork.mat}
    unrated: 0
    category_column: 3
  epinions:
    ratings: {file: epinions/ratings_data.txt.bz2, member: ratings_data.txt}
    links: {file: epinions/trust_data.txt.bz2, member: trust_data.txt}
  douban:
    ratings: {file: douban/douban.zip, member: ratings.txt}
    links: {file: douban/douban.zip, member: trusts.txt}
    rows: 537120  # the part of the file that has the SR-BS paper's counts
  douban-full:
    ratings: {file: douban/douban.zip, member: ratings.txt}
    links: {file: douban/douban.zip, member: trusts.txt}
  epinions-timed:
    ratings: {file: epinions-timed/epinions_rating_with_timestamp.mat, columns: {user: 1, item: 2, rating: 4, time: 6}}
    links: {file: epinions-timed/epinion_trust_with_timestamp.mat, columns: {weight: none, link_time: 3}}
    category_column: 3
  gbsr-douban-book:
    ratings: {file: gbsr-douban-book/traindata.npy}
    test: {file: gbsr-douban-book/testdata.npy}
    links: {file: gbsr-douban-book/user_users_d.npy}
  gbsr-yelp:
    ratings: {file: gbsr-yelp/traindata.npy}
    test: {file: gbsr-yelp/testdata.npy}
    links: {file: gbsr-yelp/user_users_d.npy}
  gbsr-epinions:
    ratings: {file: gbsr-epinions/traindata.npy}
    test: {file: gbsr-epinions/testdata.npy}
    links: {file: gbsr-epinions/user_users_d.npy}
